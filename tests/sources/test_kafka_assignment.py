from hypothesis import given, settings
from hypothesis import strategies as st

from streamdetect.sources.kafka_group import assign_shards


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
