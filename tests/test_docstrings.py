"""Every public name is in the reference, describes its arguments, and has an example that runs."""

import doctest
import inspect
import pkgutil
import re
from dataclasses import fields

import pytest
from matplotlib import pyplot

import jaxgrowth as jg
from docs.tools.pages import ROOT, agrees, wide_tables
from jaxgrowth.analyses.velocity.options import Options
from jaxgrowth.data.options import ReadOptions


def exported(module):
    """Its functions and classes, by full name."""
    found = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return [
        k for k, x in found.items() if inspect.isclass(x) or inspect.isfunction(inspect.unwrap(x))
    ]


def in_the_reference():
    """What its pages name, and the members that they list."""
    text = "".join(page.read_text() for page in sorted(ROOT.glob("docs/reference/*.md")))
    for name, members in re.findall(
        r"^::: (\S+)(?:\s+options:\s+members: \[(.*?)\])?", text, re.M | re.S
    ):
        yield name
        yield from (f"{name}.{member}" for member in re.findall(r"\w+", members))


EXPORTED = [name for module in (jg, jg.plot, jg.datasets) for name in exported(module)]
PUBLIC = sorted({*EXPORTED, *in_the_reference()})


def find(name):
    """A submodule may share its function's name, so attributes are tried first."""
    if name.startswith(tuple(EXPORTED)):
        return pkgutil.resolve_name(name.replace(".", ":", 1))
    return pkgutil.resolve_name(name)


def described(docstring):
    """The names that have a description under Parameters or Attributes."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.M)
    text = "".join(x for k, x in zip(parts[1::2], parts[2::2]) if k in ("Parameters", "Attributes"))
    entries = re.findall(r"^(\w[\w, ]*?)(?: : .*)?\n {4}\S", text, re.M)
    return {name for entry in entries for name in entry.split(", ")}


def arguments(thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
        return set()
    found = inspect.signature(thing).parameters.values()
    return {"*" * (x.kind in (x.VAR_KEYWORD, x.VAR_POSITIONAL)) + x.name for x in found} - {"self"}


def test_every_public_name_is_in_the_reference():
    assert set(EXPORTED) - set(in_the_reference()) == set()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_describes_exactly_the_arguments(name):
    """So none can be missing, left over, or hidden in **options."""
    thing = find(name)
    docstring = inspect.cleandoc(thing.__doc__ or "")
    assert docstring and described(docstring) == arguments(thing)
    if not inspect.isclass(thing) and arguments(thing):
        gives_nothing = inspect.signature(thing).return_annotation is None
        assert gives_nothing or "Returns\n---" in docstring


def test_an_argument_that_is_only_mentioned_does_not_count():
    docstring = "Uses `c`.\n\nParameters\n----------\na, b : int\n    Like c.\nd : int\n"
    assert described(docstring + "\nReturns\n-------\ne\n    A result.") == {"a", "b"}


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (jg.read_cohort, ReadOptions),
        *((f, Options) for f in (jg.velocity, jg.fit_velocity)),
        *((f, Options) for f in (jg.velocity_tables, jg.compare_velocity)),
    ],
)
def test_a_signature_has_all_of_its_options_with_their_defaults(function, options):
    shown = {k: x.default for k, x in inspect.signature(function).parameters.items()}
    for option in fields(options):
        assert shown[option.name] in (option.default, None, inspect.Parameter.empty)


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return agrees(got, want)


@pytest.mark.parametrize("name", EXPORTED)
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"jg": jg, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(find(name).__doc__, namespace, name, None, 0)
    with wide_tables():
        failed, tried = doctest.DocTestRunner(Checker(), verbose=False).run(example)
    pyplot.close("all")
    assert tried and not failed
