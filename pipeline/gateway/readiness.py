"""The route that tells a load balancer whether the engine can take requests."""

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from unspool.chunks import EngineError
from unspool.engines import Engine
from unspool.gateway.failures import root_cause
from unspool.runtime.logs import host_logger


class Readiness:
    """The route needs no key, so probes that overlap share one question to the engine."""

    def __init__(self, engine: Engine | None, timeout: float) -> None:
        self._engine, self._timeout = engine, timeout
        self._asking = anyio.Lock()
        self._answers, self._ready = 0, True

    async def answer(self, request: Request) -> Response:
        # Whoever holds the lock came earlier, so this deadline bounds the wait for it too.
        answers, deadline = self._answers, anyio.current_time() + self._timeout
        async with self._asking:
            if self._answers == answers:
                self._ready = await self._ask(deadline)
                self._answers += 1
        if self._ready:
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "the engine is not ready"}, 503)

    async def _ask(self, deadline: float) -> bool:
        try:
            with anyio.CancelScope(deadline=deadline):
                if self._engine is not None:
                    await self._engine._check_ready()
                return True
            raise EngineError(f"the engine did not answer in {self._timeout} seconds")
        except EngineError as error:
            if (logger := host_logger()) is not None:
                logger.warning("engine not ready", cause=str(error), **root_cause(error))
            return False
