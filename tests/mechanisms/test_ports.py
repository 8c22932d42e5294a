import numpy as np
import pytest

from flowmodel.errors import ScenarioError
from flowmodel.fabric.topologies.leaf_spine import LeafSpine
from flowmodel.mechanisms.congestion import Dcqcn
from flowmodel.transport.ports import port_settings
from flowmodel.transport.switches import Switches
from flowmodel.transport.transport import Transport
from flowmodel.units import GBPS


def settings(transport="roce", speed="100Gbps", delay="1us", hosts=4, **switches):
    fabric = LeafSpine(leaves=2, spines=2, hosts_per_leaf=hosts, speed=speed, delay=delay).build()
    return fabric, port_settings(fabric, Transport(kind=transport).resolved(), Switches(**switches))


@pytest.mark.parametrize("speed", ["100Mbps", "25Gbps", "400Gbps", "3.2Tbps"])
@pytest.mark.parametrize("delay", ["0", "1us", "500us"])
@pytest.mark.parametrize("hosts", [1, 512])
def test_defaults_are_sound_at_any_speed_delay_and_radix(speed, delay, hosts):
    fabric, ports = settings(speed=speed, delay=delay, hosts=hosts)
    out, into = fabric.tail >= fabric.n_endpoints, fabric.head >= fabric.n_endpoints
    assert np.all(ports.headroom[into] >= (2 * fabric.capacity * fabric.delay)[into] + 2 * 4178)
    # One saturated ingress port holds alpha / (1 + alpha) of the pool, and marking must come first.
    paused_at = ports.pool[fabric.tail[out]] / 2
    assert np.all((ports.kmin[out] > 4178) & (ports.kmax[out] < paused_at))
    assert np.isinf(ports.kmin[~out]).all()
    assert not ports.warnings


def test_a_speed_with_no_entry_gets_a_scaled_default_and_says_so():
    _, ports = settings(speed="800Gbps", ports=[{"speed": "100Gbps", "kmin": "1kB"}])
    assert ports.kmin.min() == 3.2e6
    assert any("800 Gb/s default to kmin 3.2 MB, kmax 12.8 MB, pmax 0.2" in a for a in ports.assumptions)
    assert ports.warnings == (
        "No port runs at 100Gbps, so its entry in switches.ports has no effect. Remove it.",
    )


def test_an_entry_for_a_speed_overrides_the_general_one_and_defaults_give_way():
    _, ports = settings(ports=[{"speed": "100Gbps", "kmax": "100kB"}, {"kmax": "9MB", "pmax": 0.5}])
    assert (ports.kmin.min(), ports.kmax.min(), ports.pmax.max()) == (25e3, 100e3, 0.5)


def test_the_pool_is_what_headroom_and_reserves_leave():
    fabric, ports = settings(buffer="32MiB", ports=[{"headroom": "37500B"}])
    assert ports.pool[fabric.nodes.find("leaf0")] == 2**25 - 6 * (37500 + 4096)


def test_without_acks_nothing_may_be_dropped():
    assert np.isinf(settings("ideal")[1].pool).all()
    assert settings("ideal", buffer="1MB")[1].pfc.kind == "dynamic"


def test_nic_steps_scale_with_the_line_rate():
    steps = Dcqcn().steps(np.array([10, 100]) * GBPS)
    np.testing.assert_allclose(np.array(steps) / GBPS, [[0.002, 0.02], [0.02, 0.2], [0.4, 1]])


@pytest.mark.parametrize(
    ("switches", "message"),
    [
        ({"ports": [{"kmin": "2MB", "kmax": "1MB"}]}, "ports.0.kmin: kmin 2MB is above kmax 1MB"),
        ({"ports": [{"kmin": "2MB"}, {"speed": "100Gbps", "kmax": "1MB"}]}, "kmin 2 MB is above kmax 1 MB"),
        ({"ports": [{"pmax": 1.5}]}, "ports.0.pmax: 1.5 will not do"),
        ({"ports": [{"pmax": 1}, {"pmax": 0}]}, "two entries without a speed"),
        ({"pfc": {"kind": "static", "xoff": "1kB", "xon": "2kB"}}, "pfc.xon: xon 2kB is above xoff 1kB"),
        ({"buffer": "1MB", "ports": [{"headroom": "3MB"}]}, "headroom 3MB is larger than the buffer of 1MB"),
        (
            {"buffer": "1MB", "ports": [{"headroom": "200kB"}]},
            "1MB is 232.9 kB too small for leaf0: the headroom",
        ),
    ],
)
def test_bad_settings_are_refused_by_name(switches, message):
    with pytest.raises(ScenarioError, match=message):
        settings(**switches)
