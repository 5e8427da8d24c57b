import os
from contextlib import nullcontext

import pytest
import torch

from pyg_hep import ops


def pytest_addoption(parser):
    parser.addoption("--all-extras", action="store_true", help="fail a test that lacks its extra")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--all-extras") and "extra" in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"It may not skip here: {report.longrepr[2]}"
    return report


def pytest_collection_modifyitems(items):
    if os.environ.get("CI") != "true":
        for item in items:
            if "slow" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="slow; set CI=true to run it"))


@pytest.fixture(autouse=True)
def _seeded():
    """Tensors here are small, so threads would only add overhead."""
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(params=["kernel", "definition"])
def backend(request):
    with ops.plain_torch() if request.param == "definition" else nullcontext():
        yield request.param


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param
