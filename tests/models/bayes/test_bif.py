import gzip
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml import read_bif
from fastml.core.errors import DataFileError
from fastml.io import bif
from fastml.runtime.arrays import TooLargeError
from tests.models.bayes.enumeration import pyagrum

ROWS = """  (no, off) 0.9, 0.1;
  (yes, off) 0.2, 0.8;
  (no, low) 0.6, 0.4;
  (yes, low) 0.05, 0.95;
  (no, high) 0.3, 0.7;
  (yes, high) 0.05, 0.95;
"""
LAWN = f"""network lawn {{
}}
variable rain {{
  type discrete [ 2 ] {{ no, yes }};
}}
variable hose {{
  type discrete [ 3 ] {{ off, low, high }};
}}
variable grass {{
  type discrete [ 2 ] {{ dry, wet }};
}}
probability ( rain ) {{
  table 0.8, 0.2;
}}
probability ( hose ) {{
  table 0.5, 0.25, 0.25;
}}
probability ( grass | rain, hose ) {{
{ROWS}}}
"""
FLAT = LAWN.replace(ROWS, "table 0.9 0.6 0.3 0.2 0.05 0.05 0.1 0.4 0.7 0.8 0.95 0.95;")
GRASS = [[[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [[0.2, 0.8], [0.05, 0.95], [0.05, 0.95]]]
SPELLINGS = {
    "plain": LAWN,
    "flat table": FLAT,
    "default": re.sub(r"\(yes, (low|high)\) 0.05, 0.95;", "", LAWN).replace("0.3, 0.7;", "0.3, 0.7; default .05 .95;"),
    "row over table": FLAT.replace("table 0.9 0.6", "(no, off) 0.9 0.1; table 0 0.6"),
    "comments": "// a { title\n" + LAWN.replace(";", '/* "; \n // */;// } /*').replace("rain,", "rain/**/,"),
    "properties": LAWN.replace("{\n", '{ property "a; b" ; property url = http://x.y/(1, 2) {z} it\'s 5";\n'),
    "late properties": LAWN.replace(";\n", "; property weight = None ;\n"),
    "quotes and no commas": re.sub(r"\b(rain|hose|no|yes|lawn)\b", r'"\1"', re.sub("[,|]", "", LAWN)),
    "no spaces": re.sub(r"\s*([][(){},;|])\s*", r"\1", LAWN),
    "exponents": LAWN.replace("0.05", "5E-2").replace("0.9,", "+9.e-1,"),
    "rounded": LAWN.replace("0.9, 0.1", "0.891, 0.099"),
    "capitals": LAWN.replace("variable", "VARIABLE").replace("table", "Table"),
    "semicolons after blocks": LAWN.replace("\n}", "\n};"),
    "probabilities first": LAWN[LAWN.index("probability") :] + LAWN[LAWN.index("variable") : LAWN.index("probability")],
    "a name of two words": LAWN.replace("lawn", "my lawn"),
    "Windows": "\ufeff" + LAWN.replace("\n", "\r\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "lawn.bif").write_bytes(text.encode())
        return read_bif(tmp_path / "lawn.bif")

    return read


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_network(read, text):
    network = read(text)
    assert network.parents == {"rain": [], "hose": [], "grass": ["rain", "hose"]}
    assert network.states_ == {"rain": ["no", "yes"], "hose": ["off", "low", "high"], "grass": ["dry", "wet"]}
    assert_allclose(network.tables_["grass"].probabilities, GRASS)


@pytest.mark.parametrize("name", ["<5", ">=7.5", "a/b", "12+", "007", "table", "property", "été", '"a, b // {c}"'])
def test_names_keep_their_spelling(read, name):
    network, name = read(re.sub(r"\b(hose|off)\b", name, LAWN)), name.strip('"')
    assert network.states_[name] == [name, "low", "high"]


def test_compressed_files_and_other_encodings(tmp_path):
    (path := tmp_path / "lawn.bif.gz").write_bytes(gzip.compress(LAWN.replace("wet", "mouillé").encode("cp1252")))
    assert read_bif(path, encoding="cp1252").states_["grass"] == ["dry", "mouillé"]
    with pytest.raises(DataFileError, match="line 10: The bytes are not utf-8"):
        read_bif(path)


def assert_as_in_pyagrum(path):
    network, theirs = read_bif(path), pyagrum().loadBN(str(path))
    assert network.states_ == {name: list(theirs.variable(name).labels()) for name in theirs.names()}
    for name, table in network.tables_.items():
        expected = theirs.cpt(name).reorganize([name, *table.parents[::-1]]).toarray()
        assert_allclose(table.probabilities, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["asia", "alarm", "insurance", "hepar2"])
def test_public_networks_load_as_in_pyagrum(name, data_dir):
    assert_as_in_pyagrum(data_dir / f"bif/{name}.bif")


def test_flat_tables_and_pyagrums_own_files_load_as_in_pyagrum(tmp_path):
    (tmp_path / "flat.bif").write_text(FLAT)
    pyagrum().saveBN(pyagrum().fastBN("a{x|y}->c[3]<-b[1,4];c->d;a->d;b->d"), str(tmp_path / "written.bif"))
    for name in ("flat.bif", "written.bif"):
        assert_as_in_pyagrum(tmp_path / name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("variable hose", "varaible hose", "line 6: Expected 'network' or .* found 'varaible'"),
        ("discrete [ 3 ]", "continuous", "line 7: Expected 'discrete', but found 'continuous'"),
        ("[ 3 ]", "[ 4 ]", "line 7: 'hose' is to have '4' states, but lists 3"),
        ("low, high", "low, low", "line 7: 'hose' has the state 'low' twice"),
        ("variable hose", "variable rain", "line 6: 'rain' already has a variable block, on line 3"),
        ("( hose )", "( rain )", "line 15: 'rain' already has a probability block, on line 12"),
        ("rain, hose", "rain, snow", "line 18: No variable block declares 'snow'"),
        ("rain, hose", "rain, rain", "line 18: The probability block names 'rain' twice"),
        ("lawn {\n}", "lawn {}\nvariable x { type discrete [1] {a}; }", "line 2: 'x' has no probability block"),
        ("( rain )", "( rain | grass )", "The graph has a cycle: 'rain' -> 'grass' -> 'rain'"),
        ("(no, low)", "(no, mid)", "line 21: 'hose' has no state 'mid'. It has 'off', 'low', 'high'"),
        ("(no, low)", "(no)", r"line 21: 'grass' has 2 parents, but the entry is for \('no'\)"),
        ("(no, low)", "(no, off)", r"line 21: 'grass' already has the entry \('no', 'off'\), on line 19"),
        ("(no, low) 0.6, 0.4;", "", "line 18: There are no probabilities for 'grass' given 'rain' = 'no', 'hose' = 'l"),
        ("0.6, 0.4", "0.6", "line 21: 'grass' needs 2 numbers here, but has 1"),
        ("0.6, 0.4", "0,6, 0,4", "line 21: 'grass' needs 2 numbers here, but has 4"),
        ("0.6, 0.4", "0.6, 0.6", "line 21: The probabilities of 'grass' given .* 'low' sum to 1.2, not 1"),
        ("0.6, 0.4", "1.4, -0.4", "line 21: .* include -0.4"),
        ("0.6, 0.4", "1e999, 0", "line 21: .* sum to inf"),
        ("0.6, 0.4", "0.6, nan", "line 21: Expected a probability of 'grass' or ';', but found 'nan'"),
        ("0.6, 0.4;", "0.6, 0.4", r"line 22: Expected a probability of 'grass' or ';', but found '\('"),
        (ROWS, f"table {' '.join(map(str, np.ravel(GRASS)))};", "line 19: .* first state come first"),
        ("variable hose", 'variable "hose', "line 6: .* a quote that is not closed"),
        ("variable hose", "/* variable hose", "line 6: .* a comment that is not closed"),
        ("lawn {", "lawn { property x", "line 1: The property does not end in ';'"),
        (LAWN, '<?xml version="1.0"?>', "line 1: .* XMLBIF is another format"),
        (LAWN, "", "at least one variable"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_file_names_the_line_and_the_cause(read, old, new, message):
    with pytest.raises(DataFileError, match=f"lawn.bif[,:] .*{message}"):
        read(LAWN.replace(old, new))


def test_a_file_that_is_cut_anywhere_is_refused(read):
    for end in range(LAWN.rindex("}")):
        with pytest.raises(DataFileError):
            read(LAWN[:end])


def test_sizes_are_limited(read, monkeypatch):
    names = [f"v{i}" for i in range(60)]
    blocks = (f"variable {v} {{ type discrete [2] {{a b}}; }} probability ({v}) {{ default 1 0; }}" for v in names)
    with pytest.raises(TooLargeError, match="cells for 'v0'"):
        read("\n".join(blocks).replace("(v0)", f"({' '.join(names)})"))
    monkeypatch.setattr(bif, "MAX_BIF_BYTES", 100)
    with pytest.raises(DataFileError, match="longer than the limit"):
        read(LAWN)
