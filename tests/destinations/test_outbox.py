import pytest

from streamdetect.destinations.outbox import LEASE_SECONDS
from tests.destinations.by_hand import ByHand, Place
from tests.destinations.incidents import incident, opened, resolved, updated

CRITICAL = {"severity": ["critical"]}


@pytest.fixture
def pager():
    return Place("pager")


def test_a_replay_pages_nobody_again_even_from_a_checkpoint_taken_within_it(pager):
    changes = opened("a", "b") + updated("a") + resolved("a", "b")
    first = ByHand(pager).deliver(changes)
    second = ByHand(pager, journal=first.journal).deliver(changes[:1])
    third = ByHand(pager, saved=second.outbox.save()).deliver(changes[1:] + opened("c"))
    third.reconcile([incident(id="c")])
    third.deliver()
    assert pager.story() == "+a +b -a -b +c"


def test_a_resolve_waits_until_its_trigger_can_no_longer_be_repeated(pager):
    first = ByHand(pager)
    first.put(opened("a") + resolved("a"))
    assert [first.attempt(), first.attempt()] == [True, False]
    ByHand(pager, journal=first.journal).deliver()
    assert pager.story() == "+a +a -a"


def test_reconcile_resolves_what_the_replay_lacks_and_announces_what_it_adds(pager):
    first = ByHand(pager).deliver(opened("lost", "kept"))
    second = ByHand(pager, journal=first.journal)
    for _ in range(2):
        second.reconcile([incident(id="kept"), incident(id="new")])
        second.deliver()
    assert pager.story() == "+lost +kept -lost +new"


def test_what_ticks_had_resolved_is_not_paged_again_when_they_come_round_again(pager):
    first = ByHand(pager).deliver(opened("a", "b") + resolved("a", "b", anomalies=1))
    second = ByHand(pager, journal=first.journal).deliver(opened("a"))
    second.reconcile([incident(id="a")])
    second.deliver(opened("b") + resolved("a", "b", anomalies=1))
    assert pager.story() == "+a +b -a -b"
    assert "a" not in second.remembered()


@pytest.mark.parametrize("seen_at", ["reconcile", "resolve"])
def test_but_new_anomalies_in_such_an_incident_are_paged(pager, seen_at):
    first = ByHand(pager).deliver(opened("a") + resolved("a", anomalies=1))
    second = ByHand(pager, journal=first.journal).deliver(opened("a"))
    second.reconcile([incident(id="a", anomalies=5 if seen_at == "reconcile" else 1)])
    second.deliver(resolved("a", anomalies=5))
    assert pager.story() == "+a -a +a -a"


def test_entries_older_than_the_checkpoint_change_nothing(pager):
    first = ByHand(pager).deliver(opened("a") + resolved("a"))
    ByHand(pager, saved=first.outbox.save(), journal=first.journal[:1]).deliver()
    assert pager.story() == "+a -a"


def test_a_resolve_goes_where_the_page_went_whatever_match_and_severity_now_say():
    urgent, rest = Place("urgent", CRITICAL), Place("rest", {"severity": ["warning"]})
    first = ByHand(urgent, rest).deliver(opened("a", severity="critical"))
    edited = [rest, urgent.edited("urgent", {"watch": ["items"]})]
    ByHand(*edited, journal=first.journal).deliver(resolved("a", severity="warning"))
    assert (urgent.story(), rest.story()) == ("+a -a", "")


def test_secrets_rotated_and_destinations_reordered_and_added_all_at_once():
    urgent, every, added = Place("urgent", CRITICAL), Place("every"), Place("added", {"watch": ["amount"]})
    first = ByHand(urgent, every).deliver(opened("a", severity="critical") + opened("b"))
    second = ByHand(added, every.edited("new 1"), urgent.edited("new 2", CRITICAL), journal=first.journal)
    second.reconcile([incident(id="b")])
    second.deliver(resolved("b"))
    assert (urgent.story(), every.story(), added.story()) == ("+a -a", "+a +b -a -b", "+b -b")


def test_when_it_is_unclear_which_destination_was_edited_each_gets_the_resolve(pager):
    first, added = ByHand(pager).deliver(opened("a")), Place("added", CRITICAL)
    ByHand(added, pager.edited("rotated", CRITICAL), journal=first.journal).deliver(resolved("a"))
    assert (pager.story(), added.story()) == ("+a -a", "-a")


def test_removing_a_destination_that_is_owed_a_resolve_is_reported(pager, caplog):
    other = Place("other", CRITICAL)
    first = ByHand(pager, other).deliver(opened("a"))
    ByHand(other, journal=first.journal).deliver(resolved("a"))
    assert other.story() == ""
    assert "was removed, and will hear no more of 1 incident" in caplog.text


def test_a_storm_is_one_page_and_a_record_still_gets_every_change(pager):
    record, members = Place("record", is_pager=False), [f"m{number}" for number in range(10_000)]
    early, late = members[:19], members[19:]
    changes = opened("storm") + updated(*early, storm="storm") + opened(*late, storm="storm")
    first = ByHand(pager, record)
    first.put(opened(*early))
    first.attempt(answered=False)
    first.deliver(changes)
    second = ByHand(pager, record, journal=first.journal).deliver(opened(*early) + changes)
    second.reconcile([change.incident for change in changes])
    second.deliver(resolved(*members, storm="storm") + resolved("storm"))
    assert pager.story() == "+m0 +m0 +storm -m0 -storm"
    assert len(record.heard) == 2 * len(members) + len(early) + 2
    assert pager.outcomes["withheld"] == len(record.heard) - 4
    assert not second.remembered()


def test_a_destination_added_for_a_members_watch_hears_of_it_without_its_leader(pager):
    changes = opened("leader") + opened("member", group="leader", watch="other")
    first, added = ByHand(pager).deliver(changes), Place("added", {"watch": ["other"]})
    second = ByHand(pager, added, journal=first.journal)
    second.reconcile([change.incident for change in changes])
    second.deliver([]).deliver(resolved("member", group="leader", watch="other") + resolved("leader"))
    assert (pager.story(), added.story()) == ("+leader -leader", "+member -member")


def test_at_the_cap_what_is_over_goes_first_and_an_owed_resolve_never(pager, monkeypatch):
    monkeypatch.setattr("streamdetect.destinations.queue.MOST_WAITING", 3)
    process = ByHand(pager).deliver(opened("told"))
    process.deliver(opened("a", "over") + resolved("over") + opened("b", "c", "d") + resolved("told", "d"))
    assert pager.story() == "+told +a +b +c -told"
    assert pager.outcomes["dropped"] == 3


def test_nothing_is_sent_until_its_delta_is_confirmed(pager):
    process = ByHand(pager)
    process.outbox.put(opened("a"))
    assert not process.attempt()
    assert process.outbox.take_delta()
    assert not process.attempt()
    process.outbox.confirm()
    assert process.attempt()


def test_a_thawed_member_sends_nothing_until_it_has_tested_the_fence(pager):
    process = ByHand(pager)
    process.put(opened("a"))
    process.now += LEASE_SECONDS
    assert not process.attempt()
    process.write_journal()
    assert (len(process.journal), process.attempt()) == (2, True)


def test_an_idle_outbox_records_nothing(pager):
    process = ByHand(pager).deliver(opened("a"))
    entries, process.now = len(process.journal), 3600
    assert len(process.deliver().journal) == entries
