"""Batch queues, and machines whose GPU cannot be used as usual."""

import os
import signal
import sysconfig

import pytest
import torch
from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.fabric.utilities import rank_zero_only

import pyg_hep
from pyg_hep import InputError
from pyg_hep.devices import choose_device
from pyg_hep.train import TrainingConfig, fabric
from pyg_hep.train.processes import launched_cluster
from tests.helpers import python
from tests.train.runs import config_and_data, history, signal_at


def test_sigusr1_leaves_a_checkpoint(tmp_path, monkeypatch):
    config, data = config_and_data("gat", tmp_path, steps=9)
    signal_at(monkeypatch, 2, number=signal.SIGUSR1)
    with pytest.raises(SystemExit) as stop:
        pyg_hep.train_model(config, data, tmp_path / "run")
    assert stop.value.code == 128 + signal.SIGUSR1
    assert (tmp_path / "run/checkpoint.safetensors").exists()
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("job", "launched"), [("bash", False), ("interactive", False), ("fit", True)]
)
def test_an_interactive_shell_starts_its_own_processes(job, launched, monkeypatch):
    tasks = dict.fromkeys(("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE"), "2")
    monkeypatch.setattr(os, "environ", tasks | {"SLURM_JOB_NAME": job, "SLURM_PROCID": "0"})
    assert (launched_cluster(TrainingConfig(processes=2)) is not None) == launched


def test_a_slurm_task_that_is_a_run_of_its_own_feeds_its_loggers(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # what Lightning reads from SLURM_PROCID
    config, data = config_and_data("gat", tmp_path, steps=1, loggers=["CSVLogger"])
    pyg_hep.train_model(config, data, tmp_path / "run")
    assert history(tmp_path / "run/lightning_logs/version_0")[-1]["steps"] == "1"


def test_each_slurm_task_may_see_only_its_own_gpu(monkeypatch):
    monkeypatch.setattr(fabric, "usable_gpus", lambda: 1)
    gpu = torch.device("cuda")
    assert fabric._gpu_numbers(gpu, 4, SLURMEnvironment(auto_requeue=False)) == [0] * 4
    with pytest.raises(InputError, match="4 processes need as many GPUs, but this machine has 1"):
        fabric._gpu_numbers(gpu, 4, None)


def test_a_gpu_whose_driver_is_too_old_is_not_offered(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device().type == "cpu"
    with pytest.raises(InputError, match=r"no device cuda:0; this machine has cpu$"):
        choose_device("cuda:0")


@pytest.mark.slow
def test_triton_is_left_alone_without_python_s_headers(tmp_path):
    script = f"""
import importlib.util, sysconfig, torch, torch_geometric
found, path = importlib.util.find_spec, sysconfig.get_path
importlib.util.find_spec = lambda name, *rest: name == "triton" or found(name, *rest)
folder = {str(tmp_path)!r}
sysconfig.get_path = lambda name, *rest: folder if name == "include" else path(name, *rest)
from pyg_hep.ops import backend
print(backend._HAS_TRITON)
"""
    environment = os.environ | {"CC": sysconfig.get_config_var("CC")}
    assert python("-c", script, env=environment).stdout == "False\n"
    (tmp_path / "Python.h").touch()
    assert python("-c", script, env=environment).stdout == "True\n"
