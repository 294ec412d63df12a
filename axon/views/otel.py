"""Runs as OpenTelemetry spans, in the GenAI conventions. They are exported from the trace."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from msgspec import Struct

from axon import __version__
from axon.core.entries import Usage
from axon.core.errors import ConfigError
from axon.core.ids import now_ms, root_of
from axon.core.json import as_text
from axon.core.settings import Otel
from axon.core.states import PARKED
from axon.runs.run import Run
from axon.views.trace import Span, trace

EXPORT_TIMEOUT_SECONDS = 3
MAX_CONTENT_CHARACTERS = 50_000
NS_PER_MS = 1_000_000
# The providers that the conventions call by another name.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "cohere_chat": "cohere",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
_FINISH_REASONS = {"succeeded": "stop", "length": "length", "refused": "content_filter"}  # By a request's status.
_OPERATIONS = {"turn": "invoke_agent", "script": "invoke_workflow", "model": "chat", "call": "execute_tool"}
_OPEN_STATUSES = ("running", *PARKED)


def observer(settings: Otel, service: str, cleanup: AsyncExitStack) -> Callable[[Run], None] | None:
    """A function that takes each root run as it starts, and exports it when it ends or parks. None if export is off."""
    if os.environ.get("OTEL_TRACES_EXPORTER", "").strip() == "none":
        return None
    try:
        provider = _tracer_provider(service, cleanup)
    except ValueError as error:
        raise ConfigError(f"An OTEL_ variable cannot be used: {error} Fix it, or set otel.enabled = false.") from None
    except ImportError:
        if not settings.enabled:  # The variable may be there for other programs.
            return None
        raise ConfigError(
            "[otel] is enabled, and its packages are not installed. Install axon-runtime[otel]."
        ) from None
    tracer = provider.get_tracer("axon", __version__)
    return lambda run: _export_when_done(run, tracer, with_content=settings.content)


def _tracer_provider(service: str, cleanup: AsyncExitStack) -> Any:
    """The provider of the program that embeds Axon, if it has set one up, and otherwise a new one for OTLP."""
    from opentelemetry.trace import ProxyTracerProvider, get_tracer_provider

    if not isinstance(get_tracer_provider(), ProxyTracerProvider):
        return get_tracer_provider()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    provider = TracerProvider(resource=Resource.create({} if is_named else {"service.name": service}))
    timeout = None if os.environ.get("OTEL_EXPORTER_OTLP_TIMEOUT") else EXPORT_TIMEOUT_SECONDS
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=timeout), max_queue_size=1 << 16))
    cleanup.callback(provider.shutdown)
    return provider


def _export_when_done(run: Run, tracer: Any, *, with_content: bool) -> None:
    from opentelemetry.context import get_current

    caller_context = get_current()
    since_ms = now_ms() - 1 if run.is_resumed else 0

    def export(_: object) -> None:
        if run.tree.store_error:
            return
        root = trace(run.log.read_tree(run.id), MAX_CONTENT_CHARACTERS if with_content else 0)
        exporter = _Exporter(tracer=tracer, since_ms=since_ms, until_ms=now_ms(), with_content=with_content)
        exporter.export(root, caller_context)

    run.done.add_done_callback(export)


class _Exporter(Struct, frozen=True, kw_only=True):
    """Exports one stretch of a run's trace. What ended before `since_ms` went out when the run last parked."""

    tracer: Any
    since_ms: int
    until_ms: int
    with_content: bool

    def export(self, span: Span, parent_context: Any, parent_thread_id: str = "") -> None:
        from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

        ended_ms = self._ended_ms(span)
        if ended_ms < self.since_ms:
            return
        thread_id = span.thread_id or parent_thread_id
        attributes = _attributes(span, thread_id)
        if self.with_content:
            attributes |= _content_attributes(span)
        exported = self.tracer.start_span(
            _name(span),
            context=parent_context,
            kind=SpanKind.CLIENT if span.kind == "model" else SpanKind.INTERNAL,
            attributes={key: value for key, value in attributes.items() if value is not None},
            start_time=max(span.started_ms, self.since_ms) * NS_PER_MS,
        )
        if span.status != "succeeded" and span.status not in _OPEN_STATUSES:
            exported.set_attribute("error.type", span.error_type or span.status)
            description = span.note if self.with_content else None  # An error may quote anything.
            exported.set_status(StatusCode.ERROR, description)
        for child in span.children:
            self.export(child, set_span_in_context(exported), thread_id)
        exported.end(ended_ms * NS_PER_MS)

    def _ended_ms(self, span: Span) -> int:
        if span.ended_ms:
            return span.ended_ms
        if span.status in _OPEN_STATUSES:
            return self.until_ms
        return span.started_ms + (span.duration_ms or 0)


def _name(span: Span) -> str:
    operation = _OPERATIONS.get(span.kind, span.kind)
    subject = span.name.split("/", 1)[-1] if span.kind == "model" else span.name
    return f"{operation} {subject}"


def _attributes(span: Span, thread_id: str) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": _OPERATIONS.get(span.kind),
        "gen_ai.conversation.id": thread_id,
        "axon.run.id": root_of(span.id),
        "axon.status": span.status,
    }
    if span.kind in ("turn", "script"):
        attributes["gen_ai.agent.name"] = span.name
        if span.kind == "script":
            attributes["gen_ai.workflow.name"] = span.name
    elif span.kind == "call":
        attributes["gen_ai.tool.name"] = span.name
        attributes["gen_ai.tool.call.id"] = span.id
        attributes["gen_ai.tool.type"] = "function"
    elif span.kind == "model":
        provider, _, model = span.name.partition("/")
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider)
        attributes["gen_ai.request.model"] = model or provider
        attributes["gen_ai.response.finish_reasons"] = [_finish_reason(span)]
        if span.usage:  # Only a model's span has these, so that a sum over all spans is right.
            attributes |= _usage_attributes(span.usage)
    return attributes


def _finish_reason(span: Span) -> str:
    """Why a model request ended, or the last one of a turn, in the conventions' words."""
    if span.kind == "turn":
        requests = [child for child in span.children if child.kind == "model"]
        return _finish_reason(requests[-1]) if requests else "stop"
    if span.status == "succeeded" and span.calls:
        return "tool_call"
    return _FINISH_REASONS.get(span.status, "error")


def _usage_attributes(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "axon.cost_usd": usage.cost_usd,
    }


def _content_attributes(span: Span) -> dict[str, Any]:
    """What was said or passed, which is exported only with `otel.content`."""
    if span.kind == "call":
        return {"gen_ai.tool.call.arguments": as_text(span.args), "gen_ai.tool.call.result": span.result}
    if span.kind in ("turn", "model"):
        return {
            "gen_ai.input.messages": _messages("user", (span.args or {}).get("message")),
            "gen_ai.output.messages": _messages("assistant", span.result, finish_reason=_finish_reason(span)),
        }
    return {}


def _messages(role: str, text: str | None, **fields: str) -> str | None:
    if not text:
        return None
    return as_text([{"role": role, "parts": [{"type": "text", "content": text}], **fields}])
