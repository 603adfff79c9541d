import pandas as pd
import pytest

from tests.oracles import as_cohort


@pytest.mark.parametrize("late", ["007", '"007"', "7b", "12345678901234567890"])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_an_id_far_down_a_file_of_plain_integers_keeps_its_text(late, order, tmp_path):
    rows = [("id", "site", "agedays", "zwfl")]
    rows += [(str(k // 2), "a", str(100 * (k % 2)), "0.5") for k in range(2000)]
    rows += [(late, "12", "50", "1.5")]
    (path := tmp_path / "visits.csv").write_text("".join(",".join(r[order]) + "\n" for r in rows))
    cohort = as_cohort(path)
    assert cohort.n_children == 1001
    assert cohort.to_frame().set_index("id").loc[late.strip('"'), "site"] == "12"


@pytest.mark.parametrize("ids", [[3, 1, 2], [2**61, 5, 2**40], [-4, 2, -9]])
def test_shuffled_rows_are_sorted_whatever_the_size_of_the_ids(ids):
    frame = pd.DataFrame({"id": ids * 3, "agedays": [90] * 3 + [0] * 3 + [400] * 3, "zwfl": 0.1})
    expected = frame.sort_values(["id", "agedays"], ignore_index=True)
    pd.testing.assert_frame_equal(as_cohort(frame).to_frame(), expected)
