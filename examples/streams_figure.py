"""Draw the streams of a simulated cohort: python examples/streams_figure.py [OUT.png]"""

import sys

from PIL import Image

import jaxgrowth as jg


def main(target: str = "streams.png") -> None:
    visits = jg.datasets.two_site().to_frame()
    visits["months"] = visits["agedays"] / 30.4375
    cohort = jg.read_cohort(visits, id="id", age="months", age_unit="months", outcome="zwfl")
    figure = jg.plot.streams(jg.fit(jg.datasets.TWO_SITE_MODEL, cohort), by="site")
    figure.supxlabel("Simulated data", x=0.99, ha="right", fontsize="small", color="grey")
    for ax in figure.axes:
        ax.set_ylabel("Weight-for-length z-score")
    figure.savefig(target, dpi=110)
    Image.open(target).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
