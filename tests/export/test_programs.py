"""Exports in whole C programs: threads, forks, libraries, processors and memory that runs out."""

import platform
import subprocess

import numpy as np
import pytest
from support import exports
from support.exports import build, needs_gcc, run
from support.repository import load_example

import lanewise as lw
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.target import NAMED

pytestmark = needs_gcc
N = 1 << 18
PRELUDE = f"""
#include <dirent.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#define N {N}
int threads(void) {{
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}}
void *work(void *seed) {{
    double *x = malloc(8 * N), *y = malloc(8 * N), *z = malloc(8 * N), base = (double)(size_t)seed;
    for (int k = 0; k < N; k++) x[k] = base + k;
    for (int turn = 0; turn < 20; turn++) {{
        REQUIRE(running(x, y) == LANEWISE_OK && scaled(y, 2, z) == LANEWISE_OK);
        for (int k = 0; k < N; k += 997) REQUIRE(z[k] == 2 * (base * (k + 1) + k * (k + 1.0) / 2));
    }}
    return NULL;
}}
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("pair"), np.zeros(N)
    return (
        lw.export(lambda x: np.cumsum(x + 1) - np.arange(1, N + 1), x, path=folder / "running"),
        lw.export(lambda x, gain: x * gain, x, 2.0, path=folder / "scaled.o"),
    )


def test_two_exports_share_threads_and_serve_many_callers_and_a_child(tmp_path, pair):
    main = """int main(void) {
        work(NULL);
        REQUIRE(threads() == 3);
        pthread_t callers[4];
        for (size_t k = 0; k < 4; k++) pthread_create(callers + k, NULL, work, (void *)k);
        for (size_t k = 0; k < 4; k++) pthread_join(callers[k], NULL);
        int status;
        if (!fork()) { work(NULL); _exit(threads() != 3); }
        REQUIRE(wait(&status) > 0 && status == 0);
    }"""
    run(build(tmp_path, PRELUDE + main, *pair), LANEWISE_THREADS="3")


def test_an_object_defines_one_name_and_needs_only_the_c_library(pair):
    listed = subprocess.run(["nm", "-g", pair[0].object], capture_output=True, text=True, check=True).stdout
    assert [line.split()[-1] for line in listed.splitlines() if " T " in line] == ["running"]
    assert "Py" not in listed


def test_memory_that_runs_out_is_a_status(tmp_path, pair):
    main = """int main(void) {
        static double x[N], y[N];
        struct rlimit usual, none;
        getrlimit(RLIMIT_AS, &usual);
        none = usual, none.rlim_cur = 1;
        setrlimit(RLIMIT_AS, &none);
        int status = running(x, y), without_threads = scaled(x, 2, y);
        setrlimit(RLIMIT_AS, &usual);
        REQUIRE(status == LANEWISE_OUT_OF_MEMORY && !without_threads && running(NULL, y) == LANEWISE_INVALID_ARGUMENT);
        REQUIRE(strstr(lanewise_message(status), "memory"));
        work(NULL);
    }"""
    run(build(tmp_path, PRELUDE + main, *pair))


def test_a_library_may_be_closed_while_its_threads_wait(tmp_path, pair):
    subprocess.run(["gcc", "-shared", pair[1].object, "-o", library := tmp_path / "scaled.so"], check=True)
    main = f"""int main(void) {{
        static double x[{N}], y[{N}];
        for (int turn = 0; turn < 20; turn++) {{
            void *library = dlopen("{library}", RTLD_NOW);
            REQUIRE(!((int (*)(double *, double, double *))dlsym(library, "scaled"))(x, 2, y));
            dlclose(library);
        }}
        REQUIRE(dlopen("{library}", RTLD_NOW | RTLD_NOLOAD));
    }}"""
    run(build(tmp_path, main), LANEWISE_THREADS="2")


@pytest.mark.sample(1)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86's")
@pytest.mark.parametrize("level", ["x86-64-v4", "x86-64", "x86-64-v2", "x86-64-v3"])
def test_the_processor_is_checked(tmp_path, level):
    x = np.arange(99.0)
    made = lw.export(lambda x: np.floor(x / 2), x, path=tmp_path / "f", processor=level)
    status, (_, found) = exports.call(made, x, np.zeros(99))
    if NAMED[level].features <= jit.current_target().features:
        assert status == exports.OK and np.array_equal(found, x // 2)
    else:
        assert status == exports.UNSUPPORTED and not found.any()


@pytest.mark.sample(0)
def test_the_example(capsys):
    load_example("export_to_c").main()
    assert "same bits" in capsys.readouterr().out


@pytest.mark.gpu
def test_a_call_can_be_captured_in_a_cuda_graph(tmp_path):
    made = lw.export(lambda x: np.cumsum(x + 1) * 2, np.zeros(N), path=tmp_path / "f", backend="cuda")
    main = f"""int main(void) {{
        static double zeros[{N}];
        void *stream = start_gpu(), *x = placed(zeros, sizeof zeros, 0), *y = placed(zeros, sizeof zeros, 0);
        void *graph, *ready;
        CU("cuStreamBeginCapture_v2", stream, 0);
        REQUIRE(f(x, y, stream) == LANEWISE_OK);
        CU("cuStreamEndCapture", stream, &graph);
        CU("cuGraphInstantiateWithFlags", &ready, graph, 0ull);
        for (int turn = 0; turn < 2; turn++) CU("cuGraphLaunch", ready, stream);
        REQUIRE(((double *)fetched(y, sizeof zeros))[{N - 1}] == {2 * N});
    }}"""
    run(build(tmp_path, main, made))
