import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeclient import BadRequest, Selector, SelectorError

LABELS = {
    "none": {},
    "web": {"app": "web", "n": "1"},
    "api": {"app": "api", "n": "10", "example.com/canary": "yes"},
    "blank": {"app": "", "n": "x"},
}
VALID = [
    "",
    "app",
    "!app",
    "app=web",
    "app==web",
    "app!=web",
    "app=",
    "app in (web,api)",
    "app in(web,)",
    "app in ()",
    "app notin (web, api)",
    " app = api , ! other ",
    "n>1",
    "n<10",
    "example.com/canary,app",
    "app=web,app=api",
]
INVALID = [
    ",",
    "app,",
    "=web",
    "app in web",
    "app in (web",
    "app=a b",
    "app=-web",
    "!app=web",
    "n>x",
    "a/b/c",
    "Example.com/a",
    "a" * 64,
    "app=é",
]


def test_selectors_mean_what_they_mean_to_the_server(maps, kube_namespace):
    for name, labels in LABELS.items():
        maps.create({"metadata": {"name": name, "labels": labels}})

    def on_server(selector):
        return {obj.name for obj in maps.list(kube_namespace, label_selector=selector)} & {*LABELS}

    for text in VALID:
        selector = Selector.parse(text)
        here = {name for name, labels in LABELS.items() if selector.matches(labels)}
        assert here == on_server(text) == on_server(selector), text
    for text in INVALID:
        with pytest.raises(BadRequest):
            on_server(text)
        with pytest.raises(SelectorError):
            Selector.parse(text)


@pytest.mark.parametrize("text", VALID)
def test_selector_survives_its_text_and_its_manifest_form(text):
    selector = Selector.parse(text)
    assert Selector.parse(str(selector)) == Selector.from_spec(selector.to_spec()) == selector


@pytest.mark.parametrize(
    "spec",
    [
        {"matchLabels": {"app": "web,other=1"}},
        {"matchLabels": {"app": 1}},
        {"matchLabels": {"app": ["web"]}},
        {"matchLabels": ["app"]},
        {"matchLabel": {"app": "web"}},
        {"matchExpressions": ["app"]},
        {"matchExpressions": [{"key": "app", "operator": "In"}]},
        {"matchExpressions": [{"key": "app", "operator": "In", "values": "web"}]},
        {"matchExpressions": [{"key": "app", "operator": "Exists", "values": ["web"]}]},
        {"matchExpressions": [{"key": "app", "operator": "Like", "values": ["web"]}]},
    ],
)
def test_malformed_manifest_selector_is_refused(spec):
    with pytest.raises(SelectorError):
        Selector.from_spec(spec)


@given(st.lists(st.sampled_from([*"a1 ,()=!<>/\n", " in ", " notin "])).map("".join))
def test_any_text_parses_to_a_stable_form_or_raises_selector_error(text):
    try:
        selector = Selector.parse(text)
    except SelectorError:
        return
    assert Selector.parse(str(selector)) == selector
