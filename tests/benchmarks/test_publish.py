from xml.etree import ElementTree

import pytest

from benchmarks import publish
from benchmarks.groups.caching import Caching, Events, Listing, Lookups
from benchmarks.groups.churn import Churn, Vitals
from benchmarks.groups.client_go import CLIENT_GO, ClientGo, Watching
from benchmarks.groups.failover import Failover, Takeover, Takeovers
from benchmarks.results import GROUPS, Results
from benchmarks.rig import BenchmarkError
from benchmarks.section import Setting

SETTING = Setting("2026-01-01", "full", 3, "2 cores", "Python 3.11")


def failover(signal, *seconds):
    return Failover(SETTING, 15, 2, [Takeovers(500, signal, [Takeover(0, s) for s in seconds])])


def churn(leak):
    """Pools swell in every other round, and the first rounds are a warm-up."""
    series = [
        Vitals(6 * n, min(60 + n, 70) + leak * n, 18 + n % 2 * 16 + leak * n, 6 + n % 3 + leak * n)
        for n in range(100)
    ]
    return Churn(SETTING, 30, 40, series)


def caching(kopf_objects=1000, our_memory=5):
    def listing(cpu, held, objects=1000):
        return [Listing(objects, cpu, cpu, held, held, 1, 50)]

    listings = {
        "ours": listing(1, our_memory),
        "ours-indexed": listing(2, 6),
        "official": listing(20, 100),
        "lightkube": listing(2, 30),
        "kopf": listing(60, 200, kopf_objects),
    }
    events = {"ours": [Events(1000, 0.1, 3)], "official": [Events(1000, 1.5, 3)]}
    return Caching(
        SETTING, 1000, 3, 60, listings, events, [Lookups(100, 9, 9)], [Lookups(1000, 9, 9)]
    )


def test_the_committed_page_chart_and_headline_are_what_the_figures_render_to():
    results = publish.load(publish.DOCS)
    committed = {path.name: path.read_text("utf-8") for path in publish.DOCS.glob("performance.*")}
    readme = publish.README.read_text("utf-8")
    advice = "run: make bench ARGS=--render"
    assert committed == publish.render(results), advice
    assert readme == publish.with_headline(readme, results), advice


def test_the_committed_figures_are_of_the_full_size():
    groups = publish.load(publish.DOCS).sections().values()
    assert {group.setting.size for group in groups} <= {"full"}


def test_a_group_replaces_its_own_figures_and_keeps_the_others(tmp_path):
    publish.update(tmp_path, failover=failover("SIGTERM", 9))
    publish.update(tmp_path, churn=churn(0))
    publish.update(tmp_path, failover=failover("SIGTERM", 1))
    assert publish.load(tmp_path) == Results(failover=failover("SIGTERM", 1), churn=churn(0))
    page = (tmp_path / "performance.md").read_text("utf-8")
    others = [name for name in GROUPS if name not in ("failover", "churn")]
    assert f"Not measured: `{'`, `'.join(others)}`." in page
    assert "performance.svg" not in page


def test_unreadable_figures_are_not_overwritten(tmp_path):
    stored = tmp_path / "performance.json"
    stored.write_text('{"churn": ')
    with pytest.raises(BenchmarkError, match=r"cannot read .*performance\.json"):
        publish.update(tmp_path, churn=churn(0))
    assert stored.read_text() == '{"churn": '


@pytest.mark.parametrize(
    ("signal", "seconds", "verdict"),
    [
        ("SIGTERM", (1, 2, 9), "2.00 s"),
        ("SIGTERM", (1, 4, 4), "4.00 s, **missed**"),
        ("SIGKILL", (16.9,), "16.90 s"),
        ("SIGKILL", (17.1,), "17.10 s, **missed**"),
    ],
)
def test_the_median_decides_whether_a_target_is_met(signal, seconds, verdict):
    page = publish.render(Results(failover=failover(signal, *seconds)))["performance.md"]
    assert f" s | {verdict} |" in page


@pytest.mark.parametrize("leak", [0, 1])
def test_a_leak_misses_the_churn_targets_and_a_warm_up_does_not(leak):
    assert [each.met for each in churn(leak).targets()] == [not leak] * 3


def test_a_cost_is_compared_with_client_gos_in_the_same_repeat():
    def runs(*costs):
        return [Watching(cost, cost, cost, cost) for cost in costs]

    data = ClientGo(SETTING, 100, 10, {}, {CLIENT_GO: runs(2, 4, 8), "typed": runs(3, 1, 4)})
    assert data.shares("typed") == Watching(0.5, 0.5, 0.5, 0.5)


def test_a_figure_too_small_to_measure_meets_no_target():
    verdicts = [each.met for each in caching(our_memory=0).targets()]
    assert verdicts == [True, False, False, False, True, True, True, True]


@pytest.mark.parametrize("cached", [400, 1000])
def test_a_contender_that_ran_out_of_time_is_marked_and_gets_no_bar(cached):
    files = publish.render(Results(caching=caching(cached)))
    labels = set(ElementTree.fromstring(files["performance.svg"]).itertext())
    assert ("stopped at 60 s** with 400 Pods" in files["performance.md"]) == (cached == 400)
    assert ("kopf" in labels) == (cached == 1000)


def test_the_headline_replaces_only_what_is_between_its_markers():
    places = (f"{begin}\nstale\n{publish.END}\n" for begin in (publish.BEGIN, publish.TRAFFIC))
    readme = f"above\n{''.join(places)}below\n"
    first, _, *headline, _, last = publish.with_headline(
        readme, Results(caching=caching())
    ).splitlines()
    assert (first, last) == ("above", "below")
    assert "stale" not in headline
    assert "20 times our CPU and 20 times our memory" in " ".join(headline)
    with pytest.raises(BenchmarkError, match="no place for a headline"):
        publish.with_headline("above\n", Results())
