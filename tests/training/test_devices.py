import platform

import pytest
import torch

from nnunetv2_alkunet.training.devices import keep_freed_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_freed_memory_is_used_again_without_page_faults():
    import resource

    def faults_for_64_mib():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        torch.ones(2**24)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    keep_freed_memory()
    assert min(faults_for_64_mib() for _ in range(10)) < 10
