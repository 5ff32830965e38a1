"""Lists of edges, and the warnings of tables that may be misread."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.files import as_people_save, assert_holds, assert_refused, written

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("either_parser")]
SNAP = "# Directed graph: g.txt\n# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n3\t1\n1\t2\n"


@pytest.mark.parametrize("data", [False, True, ["weight"]])
def test_what_networkx_writes(data):
    nx = pytest.importorskip("networkx")
    graph = nx.DiGraph(
        [(0, 2, {"colour": "#f00, {dark}", "weight": np.float64(2.5)}), (3, 3, {"weight": -1})]
    )
    if data is True:
        graph.add_edges_from([(2, 1), (1, 0, {"dead_weight": 7})])
    graph.add_node(1)
    nx.write_edgelist(graph, "g.edgelist", data=data)
    expected = nx.to_numpy_array(graph, range(4), weight="weight" if data else None)
    for name in as_people_save("g.edgelist"):
        assert_holds(sparsec.load(name, edges=True), expected)


def test_nodes_keep_their_numbers_and_repeated_edges_add_up():
    expected = np.array([[0.0, 2, 0], [0, 0, 0], [1, 0, 0]])
    assert_holds(sparsec.load(written("g.txt", SNAP), edges=True, one_based=True), expected)
    assert_holds(sparsec.load("g.txt", "csc", edges=True), np.pad(expected, (1, 0)), sp.csc_array)


@pytest.mark.parametrize(
    "text",
    [
        "u,v,rating\n0,1,2.5\n",
        "weight;Target;Source\n2,5;1;0\n",
        "# ToNodeId FromNodeId w\n1 0 2.5\n",
        ",src,dst,time,weight\n7,0,1,1999,2.5\n",
        "0.0e+00 1.0e+00 2.5e+00\n",
    ],
)
def test_columns(text):
    assert_holds(sparsec.load(written("g.csv", text), edges=True), np.array([[0, 2.5], [0, 0]]))


@pytest.mark.parametrize("node", [2**40, 2**61 + 1])
def test_memory_follows_the_edges(node):
    found = sparsec.load(written("g.txt", f"{node} 0\n1 {node - 1}\n"), edges=True)
    assert found.shape == (node + 1, node + 1)
    assert [indices.tolist() for indices in found.coords] == [[1, node], [node - 1, 0]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            "1 2\n0 1\n",
            {"one_based": True},
            "line 2: the node 0 is out of range: nodes start at 1 with one_based",
        ),
        ("alice bob\n", {}, "nodes must be numbered, not named"),
        ("1 -2\n", {}, "line 1: the node -2 is out of range"),
        (f"1 {2**62}\n", {}, r"below 2\*\*62"),
        (f"1 {2**64}\n", {}, "does not fit in int64"),
        ("1 2.5\n", {}, "a node must be an integer, not '2.5'"),
        ("1 2\n3\n", {}, "line 2: this has 1 number"),
        ("1 2 1 1999\n", {}, "this has 4 numbers, but an edge is"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n", {}, "is in Matrix Market"),
        ("1 2\n", {"variable": "A"}, "variable= is for files that name their arrays"),
        ("1 2\n", {"edges": None, "one_based": True}, "one_based= is for .* edges=True"),
    ],
)
def test_refusals(text, options, cause):
    assert_refused(written("g.txt", text), cause, **{"edges": True} | options)


@pytest.mark.parametrize("text", [SNAP, "% sym unweighted\n1 2\n3 1\n1 2\n"])
def test_a_table_that_says_it_lists_edges(text):
    table = np.array([[1.0, 2], [3, 1], [1, 2]])
    with pytest.warns(UserWarning, match="g.txt, line 1: .* lists edges.* edges=True") as caught:
        assert_holds(sparsec.load(written("g.txt", text)), table, np.ndarray)
    assert [warning.filename for warning in caught] == [__file__]
    assert_holds(sparsec.load("g.txt", edges=False), table, np.ndarray)


@pytest.mark.parametrize("text", ["# bin edges, counts\n0 5\n1 7\n", "# lengths of edges\n0.5 1\n2 3\n"])
def test_other_edges_give_no_warning(text):
    assert sparsec.load(written("a.txt", text)).shape == (2, 2)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", f"1,2\n3,{2**64 + 1}\n", f"line 2: the integer '{2**64 + 1}' is too long for 64 bits"),
        ("a.tns", f"1 1 -{10**30}\n", "too long for 64 bits, so it is rounded to the float64 -1e"),
        ("a.txt", f"nan {'9' * 5000}\n", "too long for 64 bits, so it is rounded to the float64 inf"),
        ("a.txt", f"-1 {2**63 + 1}\n", "shares no 64-bit integer type"),
        ("a.txt", f"0.5 {2**53 + 1}\n", "shares no 64-bit integer type"),
    ],
    ids=["csv", "tns", "infinite", "signs", "floats"],
)
def test_a_rounded_integer_gives_a_warning(name, text, cause):
    with pytest.warns(UserWarning, match=cause):
        assert sparsec.load(written(name, text)).dtype == np.float64
    assert sparsec.load(name, dtype=float).dtype == np.float64


def test_a_long_integer_that_a_float_holds_gives_none():
    assert sparsec.load(written("a.txt", f"{2**70} 1e30 inf\n")).tolist() == [2.0**70, 1e30, np.inf]
