"""Time jaxgrowth beside its peers, and print a Markdown table.

usage: python -m benchmarks [TOPIC ...]
"""

import argparse
from importlib import import_module
from pathlib import Path

_FILES = Path(__file__).parent.glob("bench_*.py")
TOPICS = sorted(path.stem.removeprefix("bench_") for path in _FILES)


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.1 else f"{value:.3g} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"of {', '.join(TOPICS)}; by default all")
    topics = parser.parse_args().topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"there is no topic {unknown.pop()}")
    print("| Work | Ours | Peer | Peer's time | Ratio | Target | Notes |")
    print("|---" * 7 + "|")
    for topic in topics:
        for row in import_module(f"benchmarks.bench_{topic}").run():
            ratio = row["peer_seconds"] / row["seconds"]
            target = f"{row['target']:.3g}" + " **missed**" * (ratio < row["target"])
            times = [seconds(row["seconds"]), row["peer"], seconds(row["peer_seconds"])]
            cells = [row["work"], *times, f"{ratio:.3g}", target, row.get("notes", "")]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
