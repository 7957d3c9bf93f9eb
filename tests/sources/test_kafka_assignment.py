import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect.sources.kafka_group import CLASH, Claim, assign_partitions, assign_shards


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 6), st.lists(st.integers(0, 7), min_size=1, max_size=20))
def test_two_rounds_give_an_even_spread_with_the_fewest_moves_and_no_shard_taken_from_its_holder(members, holders):
    shards = list(map(str, range(len(holders))))
    held = {str(member): [shard for shard in shards if holders[int(shard)] == member] for member in range(members)}
    first = assign_shards(shards, held)
    for member, given_shards in first.items():
        assert all(holders[int(shard)] == int(member) or holders[int(shard)] >= members for shard in given_shards)
    second = assign_shards(shards, first)
    sizes = sorted(map(len, second.values()))
    assert sorted((shard for each in second.values() for shard in each), key=int) == shards
    assert sizes[-1] - sizes[0] <= 1
    kept = sum(len(set(held[member]) & set(second[member])) for member in held)
    assert kept == sum(map(min, sorted(map(len, held.values())), sizes))
    assert {member: set(each) for member, each in assign_shards(shards, second).items()} == {
        member: set(each) for member, each in second.items()
    }


def test_only_members_of_one_monitor_share_its_partitions():
    claims = {
        "holder": Claim(False, ["all"], "redis", partitions={"a": 2}),
        "released": msgspec.json.decode(b'{"sharded": false, "shards": []}', type=Claim),
        "edited": Claim(False, [], "redis", partitions={"a": 2, "b": 1}),
        "namesake": Claim(True, [], partitions={"a": 2, "b": 1}),
    }
    claims["released"].partitions = {"a": 2}
    assert assign_partitions(claims) == {
        "holder": ({"a": [0, 1]}, 1),
        "released": ({"a": []}, 1),
        "edited": ({}, CLASH),
        "namesake": ({"a": [0, 1], "b": [0]}, 2),
    }
