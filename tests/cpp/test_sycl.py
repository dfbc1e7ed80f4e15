"""What the SYCL dialect prints. test_launchers.py runs it."""

import re
import struct

import pytest

import okl_py as okl
from tests.cpp.programs import dpcpp
from tests.support import toolchains
from tests.support.cases import cases


def translated(attributes="", inner="4", props=None, statement="out[(2 * g + y) * n + x] = x + y;"):
    source = f"""@kernel void k(const int n, int *out) {{
      {attributes} for (int g = 0; g < n; ++g; @outer)
        for (int y = 0; y < 2; ++y; @inner) for (int x = 0; x < {inner}; ++x; @inner) {{ {statement} }}
    }}"""
    return okl.translate(source, "SYCL", props).source


@cases(having="blocks")
def test_the_last_axis_is_the_fastest(case):
    source = okl.translate_file(case.path, "SYCL", case.props).source
    found = re.findall(r"okl_item\) (?:\[\[sycl::reqd_work_group_size\((\S+)\)\]\])?.*\n *_occa_\w+_\d+_item\(", source)
    assert found == ["" if block == "runtime" else ",".join(map(str, block[::-1])) for block in case.spec["blocks"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["reqd_work_group_size(1,2,4)"]),
        ({"props": {"work_group_size": "hint"}}, ["work_group_size_hint(1,2,4)"]),
        ({"inner": "n"}, []),
        ({"inner": "n", "attributes": "@max_inner_dims(16, 2)"}, ["work_group_size_hint(1,2,16)"]),
        ({"inner": "n", "props": {"launch_bounds": 64}}, ["work_group_size_hint(1,1,64)"]),
        ({"attributes": "@simd_length(8)"}, ["reqd_work_group_size(1,2,4)", "reqd_sub_group_size(8)"]),
        ({"attributes": "@simd_length(0)"}, ["reqd_work_group_size(1,2,4)"]),
    ],
)
def test_attributes(options, expected):
    assert re.findall(r"\[\[sycl::(.*?)\]\]", translated(**options)) == expected


def test_a_cluster_is_guarded_by_its_aspect():
    source = translated("@cluster(4, 2)")
    assert "sycl::range<3>(1,2,4)" in source
    assert re.search(r"if \(.*has\(sycl::aspect::ext_oneapi_cuda_cluster_group\)\) \{\n.*cluster_size", source)
    assert "cluster" not in translated()
    assert "cluster" not in translated("@cluster(16)")  # The property has no way to ask for more than is portable.


def test_blocks_cannot_cooperate():
    with pytest.raises(okl.TranslationError, match="working across a cluster needs CUDA"):
        translated("@cluster(2)", statement="out[g] = okl_cluster_rank();")


@pytest.mark.sycl
def test_both_kernels_of_a_clustered_nest_keep_the_qualifier(tmp_path):
    command, environment = dpcpp()
    (tmp_path / "k.cpp").write_text(translated("@cluster(2)"))
    flags = ["-fsycl-device-only", "-fsycl-device-obj=spirv", "k.cpp", "-o", "k.spv"]
    toolchains.run(*command, *flags, cwd=tmp_path, env=environment)
    local_size = struct.pack("<4I", 17, 4, 2, 1)  # SPIR-V's execution mode LocalSize, with x first.
    assert (tmp_path / "k.spv").read_bytes().count(local_size) == 2


@pytest.mark.sycl
def test_scratch_memory_is_not_kept_for_every_queue_or_after_its_thread(tmp_path):
    command, environment = dpcpp()
    translation = okl.translate(
        """@kernel void total(const int n, double *sum) {
          for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) @reduce *sum += i;
        }""",
        "SYCL",
    )
    launcher = translation.launcher().replace("sycl::free(", "--alive, sycl::free(")
    launcher = launcher.replace("sycl::malloc_device<double>(", "sycl::malloc_device<double>(0 * ++alive + ")
    (tmp_path / "main.cpp").write_text(f"""#include <thread>\nint alive;\n{translation.source}{launcher}
    int main() {{
      const sycl::queue first(sycl::cpu_selector_v);
      double *const sum = sycl::malloc_shared<double>(1, first);
      *sum = 0;
      const auto on_new_queues = [&] {{
        for (int count = 0; count < 40; ++count) {{
          sycl::queue queue(first.get_context(), first.get_device(), sycl::property::queue::in_order());
          if (okl_launch_total(queue, 1000, sum)) std::abort();
          queue.wait();
        }}
        std::printf("%d ", alive);
      }};
      std::thread(on_new_queues).join();
      std::printf("%d ", alive);
      on_new_queues();
      std::printf("%.0f", *sum);
    }}""")
    toolchains.run(*command, "main.cpp", "-o", "main", cwd=tmp_path, env=environment)
    assert toolchains.run(tmp_path / "main", env=environment).stdout == f"16 0 16 {80 * 499500}"
