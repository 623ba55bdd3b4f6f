import runpy

from support.repository import ROOT

from lanewise import ops

TOOL = str(ROOT / "tools" / "op_reference.py")


def test_the_stub_is_current():
    tool = runpy.run_path(TOOL)
    assert tool["STUB"].read_text("utf-8") == tool["render_stub"](), "run `python tools/op_reference.py`"


def test_the_page_is_current_and_has_every_op():
    tool = runpy.run_path(TOOL)
    page = tool["PAGE"].read_text("utf-8")
    assert page == tool["render"](), "run `python tools/op_reference.py`"
    assert [name for name in ops.__all__ if f"### `{name}(" not in page] == []
