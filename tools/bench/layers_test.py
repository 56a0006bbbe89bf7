import pytest

from tools.bench import launch, layers

REPORT = """# Samples\tShared Object\tSymbol
     50\t_core.so  \t[.] weft::comm::Poller::Volunteer
     20\t[kernel.kallsyms]\t[k] _copy_to_iter
     10\t[kernel.kallsyms]\t[k] tcp_sendmsg
     15\t_core.so  \t[.] weft::comm::Channel::OnFrame
      5\tlibm.so.6\t[.] sin
"""


def test_each_sample_counts_once_in_its_first_layer():
    assert {name: share for name, share in layers.shares(REPORT).items() if share} == {
        "Polling for the peer": 50,
        "Copying and summing": 20,
        "The kernel, otherwise": 10,
        "Matching, credits, replay and ballots": 15,
        "The Group, futures and the rest": 5,
    }


def test_an_empty_profile_is_an_error():
    with pytest.raises(launch.SideError, match="no samples"):
        layers.shares("# Samples\n")
