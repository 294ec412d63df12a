"""The endpoints that list and answer the questions of scripts."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request

from axon.core.errors import AxonError
from axon.core.ids import OPERATOR
from axon.runtime.error_log import log_error
from axon.runtime.open_project import OpenProject, current_project
from axon.runtime.parked import waking
from axon.runtime.resume import ResumeOptions
from axon.runtime.unattended.due import resume_if_due
from axon.runtime.unattended.restart import UNATTENDED
from axon.server.control.host import HttpHost
from axon.server.control.query import PAGING, read_choice, read_limit
from axon.server.http.endpoint import Endpoint
from axon.server.http.helpers import read_body
from axon.store import queries
from axon.store.queries import Page
from axon.store.waiting import questions
from axon.store.waiting.due import resolve_due
from axon.store.waiting.questions import StoredQuestion


class NewAnswer(Struct, forbid_unknown_fields=True):
    """`selected` is one of the question's options, or a value that fits its schema. `by` names the person."""

    selected: Any
    by: str = OPERATOR
    attended: bool = False


class Choice(Struct):
    """The answer that was stored."""

    selected: Any


async def list_questions(request: Request) -> object:
    """List questions, those of the oldest run first. `status` is pending unless given, and may be `all`."""
    log = current_project().log
    resolve_due(log)
    status = read_choice(request, "status", ("pending", "answered", "due", "void", "all")) or "pending"
    wanted = None if status == "all" else status
    return questions.page(log, wanted, read_limit(request), request.query_params.get("cursor"))


async def answer_question(request: Request) -> object:
    """Answer a question. The server wakes its run, if that is parked."""
    project = current_project()
    body = await read_body(request, NewAnswer)
    root_id = waking.answer(project, request.path_params["id"], body.selected, by=body.by)
    if body.attended and queries.launch(project.log, root_id).attended:
        _wake_with_host(project, root_id)
    return Choice(body.selected)


def _wake_with_host(project: OpenProject, root_id: str) -> None:
    """Resumes a parked run before the housekeeper does, which would give it no host."""
    try:
        resume_if_due(project, root_id, ResumeOptions(context=replace(UNATTENDED, host=HttpHost())))
    except AxonError as error:  # The answer is stored all the same.
        log_error(f"Resuming {root_id}", error)


ENDPOINTS = [
    Endpoint(
        "GET", "/_axon/questions", list_questions, "operator", returns=Page[StoredQuestion], query=(*PAGING, "status")
    ),
    Endpoint("POST", "/_axon/questions/{id}/answer", answer_question, "operator", body=NewAnswer, returns=Choice),
]
