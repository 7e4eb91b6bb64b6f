"""A cluster's build against a local one."""

import contextlib
import random
import subprocess
import sys
from pathlib import Path

import distributed
import psutil
import pytest

from shardwriter.options import Scheduler
from shardwriter.runtime.dask.executor import Cluster
from shardwriter.runtime.executor import Job, Setup, run_all
from tests.runtime.dask.loopback import LoopbackCluster, wait_until

BEAM = """import apache_beam as beam

        class Expand(beam.DoFn):
            def process(self, group):
                beam.metrics.Metrics.counter("noise", "groups").inc()
                for item in group[1]:
                    yield from examples(item)

            def teardown(self):
                note("teardown")

        return beam.Create(items) | beam.Map(lambda n: (n % 20, n)) | beam.GroupByKey() | beam.ParDo(Expand())"""

SCRIPT = """
import sys
import distributed, shardwriter

exec(open("noise_builder.py").read())  # So the builder is the script's own, and no worker can import it.
security = distributed.Security(tls_ca_file="cert.pem", tls_client_cert="cert.pem", tls_client_key="key.pem")
with distributed.Client(sys.argv[1], security=security) as client:
    result = shardwriter.prepare(Noise, data_dir="data", num_shards=3, scheduler=client)
    assert result.cluster_threads == 1
    assert not client.submit(lambda: "tensorflow_datasets" in sys.modules).result()
"""


def test_large_jobs_go_by_the_shared_folder(cluster, tmp_path):
    texts = [str(number) * size for number, size in enumerate((10, 3 << 20, 20, 2 << 20))]
    with contextlib.closing(Cluster(Scheduler(cluster.address), tmp_path, tmp_path, [], print)) as connected:
        jobs = (Job("{1}".format, (text,), str) for text in texts)
        assert run_all(connected.executor(Setup(), None), jobs) == texts
        assert sum(path.lstat().st_size for path in tmp_path.rglob("*")) < 1 << 20


def test_same_bytes_with_one_set_up_a_worker_and_nothing_kept(project, cluster, local_files):
    project.build("--scheduler", cluster.address)
    assert project.files() == local_files
    assert set(project.log("task")) == {"a", "b"}
    assert sorted(project.log("set-up")) == ["a", "b", "here"]
    assert "The Dask cluster had 3 threads" in project.said
    assert "plain generator" not in project.said
    wait_until(lambda: not any(psutil.Process(worker.pid).children() for worker in cluster.workers), 10)

    # The same workers, and the same module with other code.
    project.file.write_text(project.file.read_text().replace('"one"', '"another"'))
    project.build("--scheduler", cluster.address, "--overwrite")
    written = b"".join(map(Path.read_bytes, project.folder.rglob("*.tfrecord-*")))
    assert all(random.Random(f"another {key}").randbytes(100) in written for key in range(0, 440, 10))


@pytest.mark.slow
def test_beam_stages_counters_and_teardown(project, cluster, local_files):
    pytest.importorskip("apache_beam")
    project.write(BEAM)
    (built,) = project.build("--scheduler", cluster.address)["datasets"]
    assert project.files() == local_files
    assert list(built["counters"].values()) == [24]
    assert set(project.log("teardown")) == set(project.log("task")) <= {"a", "b"}
    assert len(project.log("set-up")) == len(set(project.log("set-up")))


def test_plain_generator_runs_here_and_the_summary_says_so(project, cluster, local_files):
    project.write("for item in items: yield from examples(item)")
    project.build("--scheduler", cluster.address)
    assert project.files() == local_files
    assert set(project.log("task")) == set(project.log("set-up")) == {"here"}
    assert "A plain generator ran, and was encoded, on this machine alone" in project.said


@pytest.mark.skipif(sys.platform != "linux", reason="ArrayRecord is for Linux")
@pytest.mark.slow
def test_array_record_with_a_work_dir(project, cluster):
    options = "--file-format", "array_record", "--work-dir", "work"
    project.build(*options, "--data-dir", "local")
    project.build(*options, "--scheduler", cluster.address)
    assert project.files() == project.files("local")
    assert not list((project.folder / "work").iterdir())


@pytest.mark.slow
def test_a_scripts_client_over_tls(project, local_files):
    pytest.importorskip("cryptography")
    security = distributed.Security.temporary()
    cert, key = project.folder / "cert.pem", project.folder / "key.pem"
    cert.write_text(security.tls_ca_file)
    key.write_text(security.tls_client_key)
    tls = "--protocol", "tls", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key
    (project.folder / "script.py").write_text(SCRIPT)
    with contextlib.closing(LoopbackCluster(project.folder / "dask", *tls)) as cluster:
        cluster.add_worker(*tls, WORKER="a")
        subprocess.run([sys.executable, "script.py", cluster.address], cwd=project.folder, check=True, timeout=120)
    naming_the_module = {
        name: local_files[name] for name in ("noise/1.0.0/dataset_info.json", "noise/1.0.0/SHA256SUMS")
    }
    assert project.files() | naming_the_module == local_files
    assert set(project.log("task")) == {"a"}
