"""Tasks that wait for a person's answer. The engine keeps the question, so they need no worker and no triggerer."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import pendulum

from rayflow.exceptions import TaskDeferralTimeout
from rayflow.protocol.work import Approval
from rayflow.sdk.branching import BranchMixIn, SkipMixin
from rayflow.sdk.configuration import conf
from rayflow.sdk.masking import without_secrets
from rayflow.sdk.operator import BaseOperator
from rayflow.sdk.params import ParamsDict
from rayflow.sdk.triggers import BaseTrigger, TriggerEvent, classpath_of
from rayflow.standard.dates import as_moment
from rayflow.standard.exceptions import HITLRejectException, HITLTimeoutError

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

User = Mapping[str, str]  # With an `id` and a `name`.
Notifier = Callable[[Any], object]


class ApprovalTrigger(BaseTrigger):
    def __init__(self, approval: Approval) -> None:
        super().__init__()
        self.approval = approval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return classpath_of(self), {"approval": self.approval}

    def run(self) -> AsyncIterator[TriggerEvent]:
        raise TypeError("Only a person can answer this, through the engine")


class HITLOperator(BaseOperator):
    """Ask a person to choose among `options` and fill in `params`, and return the answer.

    When `response_timeout` runs out the `defaults` are chosen, and without any the task fails.
    """

    template_fields: Sequence[str] = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        options: Sequence[str],
        body: str | None = None,
        defaults: str | Sequence[str] | None = None,
        multiple: bool = False,
        notifiers: Notifier | Iterable[Notifier] | None = None,
        assigned_users: User | Sequence[User] | None = None,
        response_timeout: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.execution_timeout and not response_timeout:  # How it was spelt before `response_timeout` existed.
            response_timeout, self.execution_timeout = self.execution_timeout, None
        self.subject = subject
        self.body = body
        self.options = list(options)
        self.defaults = [defaults] if isinstance(defaults, str) else list(defaults or ())
        self.multiple = multiple
        self.notifiers = [notifiers] if callable(notifiers) else list(notifiers or ())
        self.assigned_users = [assigned_users] if isinstance(assigned_users, Mapping) else list(assigned_users or ())
        self.response_timeout = response_timeout
        if not self.options or isinstance(options, str):
            raise ValueError("options must be a list of at least one choice")
        if self.defaults:
            self._check_choice("defaults", self.defaults)

    @property
    def _form(self) -> ParamsDict:
        """A copy of the task's own params. The DAG's are not asked for again."""
        return ParamsDict(self.own_params)

    def _check_choice(self, name: str, chosen: Sequence[str]) -> None:
        if not chosen or not set(chosen) <= set(self.options):
            raise ValueError(f"{name} must be among {self.options}, not {list(chosen)}")
        if len(chosen) > 1 and not self.multiple:
            raise ValueError(f"{name} may have several entries only with multiple=True")

    def execute(self, context: Context) -> Any:
        from rayflow.sdk.compile import param_spec  # It loads pydantic, which few workers need.

        approval = Approval(
            subject=str(self.subject),
            body=None if self.body is None else str(self.body),
            options=tuple(self.options),
            defaults=tuple(self.defaults),
            multiple=self.multiple,
            params={name: param_spec(param).model_dump(mode="json") for name, param in self._form.items()},
            assigned_users=tuple(user.get("name") or user["id"] for user in self.assigned_users),
        )
        for notify in self.notifiers:
            notify(context)
        self.defer(trigger=ApprovalTrigger(approval), method_name="execute_complete", timeout=self.response_timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:
            if not self.defaults:
                raise HITLTimeoutError(f"Nobody answered within {self.response_timeout}") from None
        return self.execute_complete(context, {"chosen_options": self.defaults, "params_input": self._form.dump()})

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        self._check_choice("chosen_options", event["chosen_options"])
        form, given = self._form, event.get("params_input") or {}
        if unknown := set(given).difference(form):
            raise ValueError(f"The answer has a value for {min(unknown)!r}, which the task did not ask for")
        for name, value in given.items():
            param = form.get_param(name)
            if param.has_value and value == without_secrets(param.value):
                continue  # The default, as it was shown.
            if value is not None or param.has_value:
                form[name] = value  # This checks it.
        return {
            "chosen_options": list(event["chosen_options"]),
            "params_input": form.dump(),
            "responded_at": as_moment("responded_at", event.get("responded_at") or pendulum.now("UTC")),
            "responded_by_user": event.get("responded_by_user"),
        }

    def generate_link_to_ui(
        self,
        *,
        task_instance: Any,
        base_url: str | None = None,
        options: str | Sequence[str] | None = None,
        params_input: Mapping[str, Any] | None = None,
    ) -> str:
        """A link to the question, which may carry a suggested answer."""
        chosen = [options] if isinstance(options, str) else list(options or ())
        if chosen:
            self._check_choice("options", chosen)
        ti = task_instance
        base = str(base_url or conf.get("api", "base_url", fallback="http://localhost:8080")).rstrip("/")
        page = quote(f"/dags/{ti.dag_id}/runs/{ti.run_id}/tasks/{ti.task_id}/required_actions")
        query = urlencode({"_options": chosen, **(params_input or {}), "map_index": ti.map_index}, doseq=True)
        return f"{base}{page}?{query}"

    @staticmethod
    def generate_link_to_ui_from_context(*, context: Context, **kwargs: Any) -> str:
        return str(context["task"].generate_link_to_ui(task_instance=context["ti"], **kwargs))


class ApprovalOperator(HITLOperator, SkipMixin):
    """Ask for a yes or no. A no skips what follows, or with `fail_on_reject` fails the task."""

    APPROVE = "Approve"
    REJECT = "Reject"

    def __init__(
        self, *, ignore_downstream_trigger_rules: bool = False, fail_on_reject: bool = False, **kwargs: Any
    ) -> None:
        if "options" in kwargs or "multiple" in kwargs:
            raise ValueError("ApprovalOperator has fixed options; use HITLOperator to give your own")
        super().__init__(options=[self.APPROVE, self.REJECT], multiple=False, **kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules
        self.fail_on_reject = fail_on_reject

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        answer = super().execute_complete(context, event)
        if answer["chosen_options"] == [self.REJECT]:
            if self.fail_on_reject:
                raise HITLRejectException("The request was rejected")
            following = self.get_flat_relatives(depth=None if self.ignore_downstream_trigger_rules else 1)
            self.skip(context["ti"], [task for task in following if not task.is_teardown])
        return answer


class HITLBranchOperator(HITLOperator, BranchMixIn):
    """Ask which tasks to follow. The options are their ids, or keys of `options_mapping`."""

    def __init__(self, *, options_mapping: dict[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options_mapping = options_mapping or {}
        if unknown := set(self.options_mapping).difference(self.options):
            raise ValueError(f"options_mapping has {min(unknown)!r}, which is not one of the options")

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        chosen = super().execute_complete(context, event)["chosen_options"]
        return self.do_branch(context, [self.options_mapping.get(option, option) for option in chosen])


class HITLEntryOperator(HITLOperator):
    """Ask only for the values of `params`."""

    OK = "OK"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**(kwargs if "options" in kwargs else {"options": [self.OK], "defaults": [self.OK]} | kwargs))
