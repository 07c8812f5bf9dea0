"""A vLLM platform with no kernels. Everything but the worker is vLLM's own."""

from vllm.platforms.cpu import CpuPlatform


class ScriptedPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls): ...

    @classmethod
    def update_block_size_for_backend(cls, vllm_config): ...

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "scripted_worker.ScriptedWorker"
        vllm_config.scheduler_config.async_scheduling = False
