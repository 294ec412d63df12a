"""Runs as OpenTelemetry spans, in the GenAI conventions: one more view of the trace."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from axon import __version__
from axon.core.errors import ConfigError
from axon.core.ids import now_ms, root_of
from axon.core.json import as_text
from axon.core.settings import Otel
from axon.runs.run import Run
from axon.views.trace import Span, trace

EXPORT_SECONDS = 3
LONGEST_CONTENT = 50_000
_PROVIDERS = {"gemini": "gcp.gemini", "google": "gcp.gemini", "bedrock": "aws.bedrock", "azure": "azure.ai.openai"}
_OPERATIONS = {"turn": "invoke_agent", "script": "invoke_workflow", "model": "chat", "call": "execute_tool"}
_FINE = ("succeeded", "awaiting_approval", "running")


def observer(settings: Otel, service: str, cleanup: AsyncExitStack) -> Callable[[Run], None] | None:
    """It takes each root run as that starts, and exports it when it ends or parks."""
    if os.environ.get("OTEL_TRACES_EXPORTER", "").strip() == "none":
        return None
    try:
        provider = _provider(service, cleanup)
    except ValueError as error:
        raise ConfigError(f"An OTEL_ variable cannot be used: {error} Fix it, or set otel.enabled = false.") from None
    except ImportError:
        if not settings.enabled:  # The variable may be there for other programs.
            return None
        raise ConfigError(
            "[otel] is enabled, and its packages are not installed. Install axon-runtime[otel]."
        ) from None
    from opentelemetry import context

    tracer = provider.get_tracer("axon", __version__)

    def observe(run: Run) -> None:
        around, since = context.get_current(), now_ms() - 1 if run.is_resumed else 0

        def export(_: object) -> None:
            if not run.tree.store_error:
                root = trace(run.log.read_tree(run.id), LONGEST_CONTENT if settings.content else 0)
                _export(tracer, root, around, since, now_ms(), settings.content)

        run.done.add_done_callback(export)

    return observe


def _provider(service: str, cleanup: AsyncExitStack) -> Any:
    """That of the program which embeds Axon, if it has set one up."""
    from opentelemetry import trace as api

    if not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider):
        return api.get_tracer_provider()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": service}))
    timeout = None if os.environ.get("OTEL_EXPORTER_OTLP_TIMEOUT") else EXPORT_SECONDS
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=timeout), max_queue_size=1 << 16))
    cleanup.callback(provider.shutdown)
    return provider


def _export(tracer: Any, span: Span, around: Any, since: int, until: int, content: bool, thread: str = "") -> None:
    """What ended before `since` went out when the run last parked."""
    from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

    is_open = span.status in ("running", "awaiting_approval") and not span.ended_ms
    ended = until if is_open else span.ended_ms or span.started_ms + (span.duration_ms or 0)
    if ended < since:
        return
    operation, thread = _OPERATIONS.get(span.kind), span.thread_id or thread
    made = tracer.start_span(
        f"{operation or span.kind} {span.name.split('/', 1)[-1] if span.kind == 'model' else span.name}",
        around,
        SpanKind.CLIENT if span.kind == "model" else SpanKind.INTERNAL,
        {key: value for key, value in _attributes(span, operation, thread, content).items() if value is not None},
        start_time=max(span.started_ms, since) * 1_000_000,
    )
    if span.status not in _FINE:
        made.set_attribute("error.type", span.error_type or span.status)
        made.set_status(StatusCode.ERROR, span.note if content else None)  # An error may quote anything.
    for child in span.children:
        _export(tracer, child, set_span_in_context(made), since, until, content, thread)
    made.end(ended * 1_000_000)


def _attributes(span: Span, operation: str | None, thread: str, content: bool) -> dict[str, Any]:
    found: dict[str, Any] = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": thread}
    found |= {"axon.run.id": root_of(span.id), "axon.status": span.status}
    if span.kind in ("turn", "script"):
        found["gen_ai.agent.name"] = span.name
    elif span.kind == "call":
        found |= {"gen_ai.tool.name": span.name, "gen_ai.tool.call.id": span.id, "gen_ai.tool.type": "function"}
    elif span.kind == "model":
        provider, _, model = span.name.partition("/")
        found |= {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model or provider}
    if span.kind == "model" and span.usage:  # Only here, so that a sum over all spans is right.
        found |= {
            "gen_ai.usage.input_tokens": span.usage.input_tokens,
            "gen_ai.usage.output_tokens": span.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": span.usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": span.usage.cache_write_tokens,
            "axon.cost_usd": span.usage.cost_usd,
        }
    if content and span.kind == "call":
        found |= {"gen_ai.tool.call.arguments": as_text(span.args), "gen_ai.tool.call.result": span.result}
    elif content and span.kind in ("turn", "model"):
        found["gen_ai.input.messages"] = _messages("user", (span.args or {}).get("message"))
        found["gen_ai.output.messages"] = _messages("assistant", span.result, finish_reason="stop")
    return found


def _messages(role: str, text: str | None, **more: str) -> str | None:
    return as_text([{"role": role, "parts": [{"type": "text", "content": text}], **more}]) if text else None
