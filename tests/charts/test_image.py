"""The image's dependencies. tests/nodes builds the image and runs it."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.image import PROJECT, pins


def test_pins_satisfy_the_project_and_hold_no_extra():
    pinned, project = pins(), PROJECT["project"]
    for wanted in map(Requirement, project["dependencies"]):
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier
    extras = [text for extra in project["optional-dependencies"].values() for text in extra]
    assert not {canonicalize_name(Requirement(text).name) for text in extras} & pinned.keys()
