"""The public names. ``__init__.py`` reads this file, and imports each on first use."""

from . import plot as plot
from .allocation.fair import AlphaFair as AlphaFair, Proportional as Proportional
from .allocation.linear import MaxThroughput as MaxThroughput, MinMakespan as MinMakespan
from .allocation.objective import (
    Allocation as Allocation,
    Contest as Contest,
    MaxMin as MaxMin,
    Objective as Objective,
)
from .engines.ode.settings import OdeSettings as OdeSettings
from .engines.packet.settings import PacketSettings as PacketSettings
from .errors import ScenarioError as ScenarioError
from .fabric.failures import Failure as Failure
from .fabric.graph import Fabric as Fabric
from .fabric.growth.spec import Addition as Addition, Growth as Growth, Target as Target
from .fabric.parts.catalogue import (
    Adapter as Adapter,
    Breakout as Breakout,
    Cable as Cable,
    Fibre as Fibre,
    Part as Part,
    PricedGpu as PricedGpu,
    Switch as Switch,
    Transceiver as Transceiver,
)
from .fabric.parts.racks import Racks as Racks
from .fabric.servers.spec import (
    Gpu as Gpu,
    HostSystem as HostSystem,
    Nic as Nic,
    OtherServers as OtherServers,
    Pcie as Pcie,
    ScaleUp as ScaleUp,
    Server as Server,
)
from .fabric.topologies.clos import Clos as Clos, Tier as Tier
from .fabric.topologies.dragonfly import Dragonfly as Dragonfly, DragonflyPlus as DragonflyPlus
from .fabric.topologies.fat_tree import FatTree as FatTree
from .fabric.topologies.given import Graph as Graph
from .fabric.topologies.grids import FullMesh as FullMesh, HyperX as HyperX, Mesh as Mesh, Torus as Torus
from .fabric.topologies.leaf_spine import LeafSpine as LeafSpine
from .fabric.topologies.multi_plane import MultiPlane as MultiPlane
from .fabric.topologies.rail import Rail as Rail, RailOnly as RailOnly, TopOfRack as TopOfRack
from .fabric.topologies.random_regular import RandomRegular as RandomRegular
from .fabric.topologies.scheduled import ScheduledFabric as ScheduledFabric
from .fabric.topologies.sites import Sites as Sites
from .fabric.topologies.slim_fly import SlimFly as SlimFly
from .fabric.topology import Topology as Topology
from .formats.csv.link_list import LinkTable as LinkTable
from .formats.fabric_file import FabricFile as FabricFile
from .items.all_to_all import AllToAll as AllToAll
from .items.checkpoint import Checkpoint as Checkpoint
from .items.collectives import (
    AllGather as AllGather,
    AllReduce as AllReduce,
    Broadcast as Broadcast,
    ReduceScatter as ReduceScatter,
    Schedule as Schedule,
    SendRecv as SendRecv,
)
from .items.compute import Compute as Compute
from .items.flows import Flow as Flow, Flows as Flows
from .items.inference import Inference as Inference
from .items.job import Job as Job
from .items.jobs import Jobs as Jobs, JobType as JobType
from .items.matrix import Matrix as Matrix
from .items.moe import Moe as Moe
from .items.neighbours import Adversarial as Adversarial, Halo as Halo
from .items.patterns import Incast as Incast, Permutation as Permutation, Shift as Shift
from .items.poisson import Poisson as Poisson
from .items.training import Training as Training
from .jobs.result import JobsResult as JobsResult
from .mechanisms.congestion import (
    Congestion as Congestion,
    Connectx as Connectx,
    Dcqcn as Dcqcn,
    Dctcp as Dctcp,
    Hpcc as Hpcc,
    InfinibandControl as InfinibandControl,
    Native as Native,
    NoControl as NoControl,
    Nscc as Nscc,
    PublishedDcqcn as PublishedDcqcn,
    SlingshotControl as SlingshotControl,
)
from .mechanisms.congestion.own.feedback import Feedback as Feedback, Limits as Limits
from .mechanisms.congestion.published.stability import (
    Bottleneck as Bottleneck,
    closed_form_chance as closed_form_chance,
    fixed_point as fixed_point,
    phase_margin as phase_margin,
)
from .mechanisms.link.credits.spec import Credits as Credits
from .mechanisms.link.pfc.spec import (
    DynamicPfc as DynamicPfc,
    NoPfc as NoPfc,
    Pfc as Pfc,
    StaticPfc as StaticPfc,
)
from .parameters import Parameter as Parameter
from .report.perfetto import write_trace as write_trace
from .report.write import write_report as write_report
from .results.ranges.time_range import (
    Comparison as Comparison,
    TimeRange as TimeRange,
    compare as compare,
    range_of as range_of,
)
from .results.result import Result as Result
from .routing.path_policy import PathPolicy as PathPolicy
from .routing.policies.adaptive import Adaptive as Adaptive
from .routing.policies.balanced import Balanced as Balanced
from .routing.policies.d_mod_k import DModK as DModK
from .routing.policies.dimension_order import DimensionOrder as DimensionOrder
from .routing.policies.ecmp import Ecmp as Ecmp
from .routing.policies.flowlet import Flowlet as Flowlet
from .routing.policies.k_shortest import KShortest as KShortest
from .routing.policies.minimal import Minimal as Minimal
from .routing.policies.optimal import Optimal as Optimal
from .routing.policies.scheduled import Scheduled as Scheduled
from .routing.policies.spray import Spray as Spray
from .routing.policies.valiant import Valiant as Valiant
from .routing.policies.weighted import Weighted as Weighted
from .routing.policy import Demand as Demand, Paths as Paths, Policy as Policy
from .scenario.cache import clear_cache as clear_cache
from .scenario.design import Design as Design, Layouts as Layouts
from .scenario.loading import load as load
from .scenario.model import Scenario as Scenario
from .scenario.pipeline import route_matrix as route_matrix, run as run, steady_state as steady_state
from .scenario.prices import Cost as Cost
from .scenario.service import ServiceGoal as ServiceGoal
from .spec import Count as Count, Positive as Positive
from .studies.cabling.check import check_cabling as check_cabling
from .studies.cost import cost as cost
from .studies.crosscheck.compare import crosscheck as crosscheck
from .studies.describe import describe as describe
from .studies.design.search import design as design
from .studies.diagnose.study import diagnose as diagnose
from .studies.explain.study import explain as explain, slowdowns as slowdowns
from .studies.export import export as export
from .studies.failures.study import failures as failures
from .studies.grow import grow as grow
from .studies.load.traffic import traffic as traffic
from .studies.pfc.check import pfc as pfc
from .studies.sizes import size_sweep as size_sweep
from .studies.sweeps.sweep import best_scenarios as best_scenarios, sweep as sweep
from .studies.sweeps.table import spread as spread
from .studies.throughput import throughput as throughput
from .studies.tuning.tune import tune as tune
from .transport.classes import TrafficClass as TrafficClass
from .transport.software import Software as Software
from .transport.switches import PortSettings as PortSettings, Switches as Switches
from .transport.transport import Ack as Ack, Transport as Transport
from .units import Rate as Rate, Size as Size, Time as Time
from .workload.inference.compute import Runtime as Runtime
from .workload.inference.pools import Pool as Pool
from .workload.item import Item as Item
from .workload.moe.kernels import Kernels as Kernels
from .workload.training.accelerator import Accelerator as Accelerator
from .workload.training.spec import Overlap as Overlap, Reliability as Reliability, Stragglers as Stragglers
from .workload.training.transformer import Latent as Latent, Transformer as Transformer

__version__: str
