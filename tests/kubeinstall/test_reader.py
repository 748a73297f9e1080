import codecs
import io
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeinstall import ManifestError, dump_yaml, read_manifests
from tests.support.installing import config_map

TYPED_BY_HAND = Path(__file__).parent / "samples" / "typed-by-hand.yaml"

SCALARS = """
    y Y n yes No ON off oFF true TRUE tRUE ~ null Null nULL = << 2026-01-02 2026-01-02T03:04:05Z
    12:30:45 1:30 0 -0 +1 007 0644 0o17 0O17 089 0x1F -0x1f 0X1F 0xG 0b101 -0b11 0b2 1_000 1__0 _1
    1_ 0_7 1.0 1. .5 -.5 +.5e1 .5_0 ._5 1_0.5 1e3 1E3 1e-3 1.5e+3 1e 1e400 1e21 0.1 1.10 1.2.3 . +
    -. 9223372036854775807 -9223372036854775808 123456789012345678901234567890 1,000 100m 1Gi
    ٣ inf nan Infinity 0x1p2 1234e56 0e0 v1.0 Zürich 😀
""".split()  # noqa: SIM905


def head(name):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"


def as_json(name, **options):
    return json.dumps(config_map(name, text="😀 </a> \u2028") | {"x": [1.0, 2.5, 1e3]}, **options)


FILES = {
    "scalars.yaml": head("scalars") + "x:\n" + "".join(f"- {text}\n" for text in SCALARS),
    "keys.yaml": head("keys")
    + "x: {on: 1, No: 2, 0x10: 3, 1.50: 4, 1e7: 5, 2026-01-02: 6, 3.0: 7}",
    "tags.yaml": head("tags")
    + "x: [!!str 1, !!int '2', !!float 3, !!bool yes, !!null ~, !!binary aGk=, !own 4, '5']",
    "merge.yaml": head("merge")
    + "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nafter: {<<: *a, p: 9}\nbefore: {p: 9, <<: *a}\n"
    + "both: {<<: [*a, *b]}\nquoted: {'<<': *a}\nscalar: &s 1\nagain: *s\ntwice: {k: 1, k: 2}\n",
    "blocks.yaml": head("blocks") + "a: >\n  one\n  two\nb: |-\n  kept\nc: |\n  no final break",
    "crlf.yaml": (f"{head('crlf')}a: |\n  x\n  y\n---\n{head('crlf-2')}").replace("\n", "\r\n"),
    "separators.yaml": f"--- # one\n{head('sep')}...\n---#two\n{head('sep-2')}---  \nnull\n---\n",
    "bom.yaml": f"\ufeff{head('bom')}---\n\ufeff{head('bom-2')}",
    "utf16le.yaml": codecs.BOM_UTF16_LE + f"{head('le')}a: Zürich 😀\n".encode("utf-16-le"),
    "utf16be.yml": codecs.BOM_UTF16_BE + f"{head('be')}a: Zürich 😀\n".encode("utf-16-be"),
    "tabs.json": as_json("tabs", indent="\t").replace("</", "<\\/"),
    "stream.json": as_json("stream") + "\n" + as_json("stream-2"),
    "utf16.json": as_json("utf16-json").encode("utf-16"),
    "utf16-joined.yaml": f"{head('j')}---#2\n\ufeff{head('j-2')}a: |\n  no break".encode("utf-16"),
    "utf16-stream.json": (as_json("s", indent=2) + as_json("s-2", indent=2)).encode("utf-16"),
    "bom.json": "\ufeff" + as_json("bom-json", ensure_ascii=False),
    "surrogate.json": json.dumps(config_map("half", k="\ufeffa\ud83db\ude00")),
    "anchors.yaml": head("anchors") + "a: &x 1e7\n*x : 1\nb: &x [2]\nc: *x\n",
    "flow.yaml": "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: flow}}\n",
    "typed-list.json": json.dumps(
        {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "item"}}]}
    ),
    "empty-list.yaml": "apiVersion: v1\nkind: List\nitems: []\n",
    "empty.yaml": "",
    "dumped.yaml": dump_yaml(config_map("dumped") | {"x": SCALARS, "keys": dict.fromkeys(SCALARS)}),
    "typed-by-hand.yaml": TYPED_BY_HAND.read_bytes(),
    "notes.txt": "not: [a manifest",
    "below/skipped.yaml": head("skipped"),
}


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def kubectl_reads(sandbox, path, check=True):
    flags = ["--dry-run=client", "--validate=false", "-o", "json"]
    return sandbox.kubectl("create", *flags, "-f", path, check=check)


def test_a_folder_gives_the_objects_that_kubectl_reads_from_it(kube_sandbox, tmp_path):
    for name, content in FILES.items():
        write(tmp_path, name, content)
    printed = kubectl_reads(kube_sandbox, tmp_path).stdout
    theirs = json.loads("[" + printed.replace("\n}\n{", "\n},\n{") + "]")
    for body in theirs:
        del body["metadata"]["namespace"]

    ours = [manifest.body for manifest in read_manifests([tmp_path])]

    assert [body["metadata"] for body in ours] == [body["metadata"] for body in theirs]
    for mine, kubectls in zip(ours, theirs, strict=True):
        # As text, since 1 == 1.0 == True.
        assert dump(mine) == dump(kubectls)
    (dumped,) = (body for body in theirs if body["metadata"]["name"] == "dumped")
    assert dumped["x"] == SCALARS
    assert set(dumped["keys"]) == set(SCALARS)


def dump(body):
    return json.dumps(body, sort_keys=True, indent=1)


BAD = [
    (head("a") + "data: [1,\n", 6, "invalid YAML"),
    (head("a") + "data:\n\tk: v\n", 6, "spaces, not tabs"),
    (head("a") + "---\n\napiVersion: v1\nmetadata: {name: b}\n", 7, "kind is missing"),
    ("- a\n- b\n", 1, "found a list"),
    (head("a") + "x: .inf\n", 5, "no infinity"),
    (head("a") + "x: {~: 1}\n", 5, "quote it"),
    (head("a") + "x: {{ .Values.x }}\n", 5, "template"),
    (head("a") + "x: &x 1\n---\n" + head("b") + "x: *x\n", 11, "anchor"),
    (head("a") + "x: &x [*x]\n", 5, "anchor"),
    (head("a") + "x: {<<: 1}\n", 5, "takes a mapping"),
    (head("a") + "x: !!int one\n", 5, "not a !!int"),
    (head("a") + "x: \x1b\n", 5, "U+001B"),
    ('{\n"kind": "ConfigMap"\n"apiVersion": "v1"}', 3, "invalid JSON"),
]
ALSO_BAD = [
    ("apiVersion:\xa0v1\nkind: Pod\n", 2, "no-break spaces"),
    (f"```yaml\n{head('a')}```\n", 1, "Markdown fence"),
    ('// note\n{\n  "kind": "Pod"\n}\n', 3, "// starts no comment"),
    ("kind: ConfigMap\nmetadata: {name: b}\n", 1, "apiVersion is missing"),
    ("apiVersion: v1\nkind: ConfigMap\n", 1, "metadata.name is missing"),
    ("apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}\n", 1, "generateName"),
    (head("2026"), 1, "metadata.name must be a string"),
    (head("a") + "  labels: {version: 1.0}\n", 1, "labels['version'] must be a string"),
    ("apiVersion: v1\nkind: Pod\nmetadata: a\n", 1, "metadata must be a mapping"),
    (head("a") + "---\n" + head("a"), 6, "given twice; the first is at"),
    ("kind: List\nitems:\n- null\n- kind: Pod\n", 4, "apiVersion is missing"),
    ('{"a": ["items"], "kind": "List", "items": [\nnull,\n{"kind": "Pod"}]}', 1, "items[1]: api"),
    (f"\n{as_json('a')}\n\n{as_json('b')}\n{{}}", 5, "kind is missing"),
    ("kind: List\nitems: 3\n", 1, "must be a list"),
    ((head("a") + "x: Zürich\n").encode("latin-1"), 5, "save the file as UTF-8"),
    ("x: " + "[" * 100_000, 1, "deeper than the limit"),
    ('{"x": ' + "[" * 100_000, 1, "deeper than the limit"),
    ('{"x": ' + "[" * 200 + "]" * 200 + "}", 1, "deeper than the limit"),
    (f"a: &a {'[' * 100}{']' * 100}\nb: {'[' * 100}*a{']' * 100}", 2, "deeper than the limit"),
    (
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
        8,
        "aliases expand past the limit",
    ),
]


@pytest.mark.parametrize(
    ("content", "line", "cause"), BAD + ALSO_BAD, ids=[cause for *_, cause in BAD + ALSO_BAD]
)
def test_bad_input_names_the_file_the_line_and_the_cause(tmp_path, content, line, cause):
    path = write(tmp_path, "bad.yaml", content)
    with pytest.raises(ManifestError) as raised:
        read_manifests([path])
    assert str(raised.value).startswith(f"{path}:{line}: ")
    assert cause in str(raised.value)


def test_kubectl_refuses_the_same_files(kube_sandbox, tmp_path):
    paths = [write(tmp_path, f"bad-{n:02}.yaml", content) for n, (content, *_) in enumerate(BAD)]
    complaints = kubectl_reads(kube_sandbox, tmp_path, check=False).stderr
    assert [path.name for path in paths if path.name not in complaints] == []


def test_a_syntax_error_does_not_quote_the_line(tmp_path):
    path = write(tmp_path, "secret.yaml", head("a") + "stringData:\n  password: hunter2: x\n")
    with pytest.raises(ManifestError) as raised:
        read_manifests([path])
    assert "hunter2" not in str(raised.value)


def test_input_past_the_size_limit_is_refused(tmp_path):
    path = write(tmp_path, "big.yaml", b"#" * (32 * 2**20 + 1))
    with pytest.raises(ManifestError, match="larger than the limit of 32 MiB"):
        read_manifests([path])


@pytest.mark.parametrize(
    ("name", "cause"), [("absent.yaml", "No such file"), ("", "no objects found")]
)
def test_a_missing_file_and_an_empty_folder_are_errors(tmp_path, name, cause):
    with pytest.raises(ManifestError, match=cause):
        read_manifests([tmp_path / name])


def test_a_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TYPED_BY_HAND.read_bytes())))
    assert [each.place for each in read_manifests(["-"])] == ["<stdin>:4", "<stdin>:19"]


def test_yaml_that_starts_like_json_is_read(tmp_path):
    path = write(tmp_path, "a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: flow},}")
    assert [each.name for each in read_manifests([path])] == ["flow"]


def test_aliased_values_are_separate_copies(tmp_path):
    (manifest,) = read_manifests([write(tmp_path, "a.yaml", head("a") + "p: &p {}\nq: *p\n")])
    manifest.body["p"]["k"] = 1
    assert manifest.body["q"] == {}


TEXT = st.text() | st.text("0123456789+-._:eExob \n#\ufeff\x85") | st.sampled_from(SCALARS)
VALUES = st.recursive(
    TEXT | st.booleans() | st.none() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_what_is_dumped_is_read_back(tmp_path, value):
    body = config_map("a") | {"x": value}
    assert read_manifests([write(tmp_path, "a.yaml", dump_yaml(body))])[0].body == body
