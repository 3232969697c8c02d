"""Any order of workers' steps, crashes, delays and operators' commands, on the real ledger."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from bench.chaos.fencing import remove_fencing
from daybook.channels.email.events import DeliveryEvent
from daybook.core.decisions import DecisionChangedError
from daybook.core.filters import DeliveryFilter, PlanFilter
from daybook.core.keys import Key
from daybook.engine import approval
from daybook.engine.approval import HeldFilter
from daybook.engine.planner import plan_reports
from daybook.engine.recovery.pause_control import create_pause, lift_pause
from daybook.engine.recovery.reconcile import reconcile_events
from daybook.engine.sweep import expire_stale_deliveries
from daybook.engine.sync import sync_ledger
from daybook.ledger import claim_queries
from daybook.ledger.approval_queries import load_held_content
from tests.installation import DAY
from tests.ledger.actors import BUILD_OUTCOMES, RELAY_BEHAVIORS, Relay, Source, Worker, hash_content
from tests.recovery.operations import replay_reports, resolve_reviews

ANN, BOB, CAL, DEE = "ann@t1.example", "bob@t1b.example", "cal@t1c.example", "dee@t2.example"
WORKERS = st.integers(0, 1)
BEHAVIOR_TRIPLES = st.tuples(*[st.sampled_from(list(RELAY_BEHAVIORS))] * 3)
STAGES = st.sampled_from(["claimed", "authorized", "transmitted", "recorded"])
WORKER_FAULTS = st.sampled_from(["freeze", "death", None])
TENANT_FILTERS = st.sampled_from([None, ("t1",)])
FINAL_STATES = {"sent", "failed", "review", "skipped", "expired"}

ROWS = """
    select s.recipient, s.state, s.reason, d.in_doubt
    from daybook.delivery_status s join daybook.delivery d on d.id = s.token::uuid
"""
RESET = """
    set daybook.erasing = on;
    delete from daybook.event; delete from daybook.delivery; delete from daybook.report; delete from daybook.frozen;
    delete from daybook.worker; delete from daybook.pause; delete from daybook.suppression;
    delete from daybook.refusal; delete from daybook.stored_content; delete from daybook.breaker;
    delete from daybook.approval;
    reset daybook.erasing
"""
END_RETRY_WAITS = """
    update daybook.delivery set ready_at = now() where state = 'retrying' and isfinite(ready_at);
    update daybook.breaker set open_until = now() where open_until > now()
"""
ADVANCE_CLOCK = """
    with workers as (update daybook.worker set expires_at = expires_at - %(by)s, slots_until = slots_until - %(by)s)
    update daybook.delivery
    set queued_at = queued_at - %(by)s, ready_at = ready_at - %(by)s, expires_at = expires_at - %(by)s,
        frozen_until = frozen_until - %(by)s
"""


class DeliveryMachine(RuleBasedStateMachine):
    def __init__(self, installation, context, idempotent):
        super().__init__()
        self.installation, self.context, self.ledger = installation, context, context.ledger
        self.relay, self.source = Relay(idempotent), Source()
        self.workers = [Worker(context.ledger, context.settings, self.relay, self.source) for _ in range(2)]
        self.listed = {ANN, BOB, DEE}
        self.paused = False
        self.resends, self.resolved_as_unsent, self.resolved_as_sent = Counter(), set(), set()

    @initialize(behaviors=BEHAVIOR_TRIPLES, last_stage=STAGES, worker_fault=WORKER_FAULTS)
    def reset_ledger(self, behaviors, last_stage, worker_fault):
        self.ledger.execute_statement(RESET)
        self.sync_tenants()
        self.plan_date()
        self.run_until_fault(0, behaviors, last_stage, worker_fault)

    # Workers. One that takes no step for a while is suspended, and resumes with its next step.

    @rule(worker_index=WORKERS, batch_size=st.sampled_from([9, 1]))
    def claim_reports(self, worker_index, batch_size):
        self.ledger.execute_statement(END_RETRY_WAITS)
        self.workers[worker_index].renew_lease()
        self.workers[worker_index].claim_reports(batch_size)

    @rule(worker_index=WORKERS, task_count=st.sampled_from([9, 1]))
    def authorize_tasks(self, worker_index, task_count):
        tasks = self.workers[worker_index].list_unstarted_tasks()[:task_count]
        self.workers[worker_index].authorize_tasks(tasks)
        authorized = {task.delivery.email for task in tasks if task.is_authorized}
        assert authorized <= (set() if self.paused else self.listed), "authorized while paused or no longer listed"

    @rule(worker_index=WORKERS, behaviors=BEHAVIOR_TRIPLES)
    def send_messages(self, worker_index, behaviors):
        self.workers[worker_index].send_messages(behaviors)

    @rule(worker_index=WORKERS, behaviors=BEHAVIOR_TRIPLES)
    def run_worker(self, worker_index, behaviors, last_stage="recorded"):
        self.claim_reports(worker_index, 9)
        if last_stage != "claimed":
            self.authorize_tasks(worker_index, 9)
        if last_stage in ("transmitted", "recorded"):
            self.send_messages(worker_index, behaviors)
        if last_stage == "recorded":
            self.record_results(worker_index)

    @rule(worker_index=WORKERS, behaviors=BEHAVIOR_TRIPLES, last_stage=STAGES, worker_fault=WORKER_FAULTS)
    def run_until_fault(self, worker_index, behaviors, last_stage, worker_fault):
        self.run_worker(worker_index, behaviors, last_stage)
        if worker_fault:
            self.expire_lease(worker_index, is_reclaimed=True)
        if worker_fault == "death":
            self.restart_process(worker_index)

    @rule(worker_index=WORKERS, behaviors=BEHAVIOR_TRIPLES, last_stage=STAGES)
    def run_peer_after_lease_expiry(self, worker_index, behaviors, last_stage):
        self.expire_lease(worker_index, is_reclaimed=True)
        self.run_worker(1 - worker_index, behaviors, last_stage)

    @rule(worker_index=WORKERS, last_stage=STAGES)
    def refuse_all_messages(self, worker_index, last_stage):
        """The third refusal opens the breaker, and returns the two failed deliveries to the queue."""
        self.run_worker(worker_index, ["refused by policy", "refused by policy", "relay denied"], last_stage)

    @rule(worker_index=WORKERS, outcome_name=st.sampled_from(list(BUILD_OUTCOMES)))
    def record_build_outcome(self, worker_index, outcome_name):
        for task in self.workers[worker_index].list_unstarted_tasks():
            task.outcome = BUILD_OUTCOMES[outcome_name]
        self.workers[worker_index].record_results()

    @rule(worker_index=WORKERS)
    def record_results(self, worker_index):
        self.workers[worker_index].record_results()

    @rule(worker_index=WORKERS)
    def repeat_unacknowledged_commit(self, worker_index):
        self.workers[worker_index].repeat_commit()

    @rule(worker_index=WORKERS)
    def restart_process(self, worker_index):
        self.workers[worker_index].restart_process()

    @rule(worker_index=WORKERS, is_reclaimed=st.sampled_from([True, False]))
    def expire_lease(self, worker_index, is_reclaimed):
        worker = self.workers[worker_index].lease.worker
        self.ledger.execute_statement("update daybook.worker set expires_at = now() where id = %(id)s", {"id": worker})
        if is_reclaimed:
            claim_queries.reclaim_expired_leases(self.ledger, self.context.settings)

    # Time, the schedule and the tenant list.

    @rule(minutes=st.sampled_from([10, 22 * 60, 73 * 60]), is_swept=st.sampled_from([True, False]))
    def advance_clock(self, minutes, is_swept):
        """The guarantee excludes a worker that is suspended between authorization and send until its key expires."""
        for worker in self.workers:
            if self.relay.idempotent and minutes > 60 and any(t.is_authorized and not t.outcome for t in worker.tasks):
                worker.restart_process()
        self.relay.now += timedelta(minutes=minutes)
        self.ledger.execute_statement(ADVANCE_CLOCK, {"by": timedelta(minutes=minutes)})
        if is_swept:
            expire_stale_deliveries(self.context)

    @rule()
    def plan_date(self):
        plan_reports(self.context, PlanFilter(DAY, DAY), "cli")

    @rule(recipient=st.sampled_from([BOB, CAL, DEE]))
    def toggle_recipient(self, recipient):
        self.listed ^= {recipient}
        self.sync_tenants()

    def sync_tenants(self):
        lists = {tenant: sorted(address for address in self.listed if tenant in address) for tenant in ("t1", "t2")}
        rows = [
            {"tenant_id": tenant, "recipients": ";".join(recipients)}
            for tenant, recipients in lists.items()
            if recipients
        ]
        self.installation.write_tenants(*rows, synced=False)
        sync_ledger(self.context)

    # The operator.

    @rule()
    def toggle_pause(self):
        if self.paused:
            lift_pause(self.context, None, "usage")
        else:
            create_pause(self.context, None, "usage", False, "A test.")
        self.paused = not self.paused

    @rule(resolution=st.sampled_from(["resend", "sent", "drop"]))
    def resolve_review(self, resolution):
        for recipient in sorted(
            recipient for recipient, state, *_ in self.ledger.fetch_rows(ROWS) if state == "review"
        )[:1]:
            key = Key(recipient[4:6], DAY, "usage")
            assert (
                resolve_reviews(self.context, DeliveryFilter.build_from_key(key, recipient), resolution, "A test.") == 1
            )
            assert (recipient, "review") not in [row[:2] for row in self.ledger.fetch_rows(ROWS)]
            (self.resolved_as_sent if resolution == "sent" else self.resolved_as_unsent).add(recipient)
            self.resends[recipient] += resolution == "resend"

    @rule()
    def replay_date(self):
        replay_reports(self.context, DeliveryFilter(DAY, DAY), "A test.")

    @rule()
    def reconcile_relay_log(self):
        reconcile_events(
            self.context, [DeliveryEvent("accepted", token, None, None, None, "Logged.") for token in self.relay.tokens]
        )
        for recipient, state, *_ in self.ledger.fetch_rows(ROWS):
            assert not (state == "review" and self.relay.message_counts[recipient]), (
                "a logged message is still in review"
            )

    # Invariants.

    @invariant()
    def check_no_unrequested_duplicate(self):
        for recipient, count in self.relay.message_counts.items():
            assert count <= 1 + self.resends[recipient], "a duplicate"

    @invariant()
    def check_ledger_matches_relay(self):
        rows = self.ledger.fetch_rows(ROWS)
        recipients = [recipient for recipient, *_ in rows]
        assert len(set(recipients)) == len(recipients), "a second row"
        assert {ANN, BOB, DEE} <= set(recipients), "a row is gone"
        for recipient, state, reason, in_doubt in rows:
            if state == "sent":
                assert self.relay.message_counts[recipient] or recipient in self.resolved_as_sent, (
                    "sent, but the relay lacks it"
                )
            elif self.relay.message_counts[recipient] and recipient not in self.resolved_as_unsent:
                is_possibly_sent = state in ("sending", "review") or (in_doubt and state not in FINAL_STATES)
                assert is_possibly_sent, "the relay has it, and the ledger denies it"
            assert reason or state in ("sent", "claimed", "sending"), "unsent without a reason"

    def teardown(self):
        try:
            self.drain_queue()
        finally:
            for worker in self.workers:
                worker.stop_recorder()

    def run_drain_step(self):
        self.advance_clock(10, is_swept=True)
        self.run_worker(0, ["accepted"])

    def drain_queue(self):
        """Without further faults, every delivery reaches a final state."""
        if self.paused:
            self.toggle_pause()
        self.run_worker(1, ["accepted"])
        self.run_worker(0, ["accepted"])
        for _ in range(8):
            if {state for _, state, *_ in self.ledger.fetch_rows(ROWS)} <= FINAL_STATES:
                break
            self.run_drain_step()
        self.check_no_unrequested_duplicate()
        self.check_ledger_matches_relay()
        assert {state for _, state, *_ in self.ledger.fetch_rows(ROWS)} <= FINAL_STATES, "a delivery is not final"
        assert not self.ledger.fetch_rows("select from daybook.frozen"), "a stored message outlived its delivery"
        self.advance_clock(73 * 60, is_swept=True)
        assert not self.ledger.fetch_rows("select from daybook.stored_content"), "stored content outlived catch_up"


class ApprovalMachine(DeliveryMachine):
    """The data changes, `approval: required` comes and goes, and an operator decides on current or stale previews."""

    def __init__(self, installation, context, idempotent):
        super().__init__(installation, context, idempotent)
        self.approved_contents, self.held_tenants = set(), set()
        self.stale_preview = None

    @initialize(behaviors=BEHAVIOR_TRIPLES, last_stage=STAGES, worker_fault=WORKER_FAULTS, is_required=st.booleans())
    def reset_ledger(self, behaviors, last_stage, worker_fault, is_required):
        """If approval is not required at first, it is added while the first worker is at `last_stage`."""
        self.is_required = is_required
        self.installation.write_report("usage", approval="required" if is_required else "none")
        super().reset_ledger(behaviors, last_stage, worker_fault)
        if not is_required:
            self.toggle_requirement()
            self.authorize_tasks(0, 9)

    @rule(worker_index=WORKERS, task_count=st.sampled_from([9, 1]))
    def authorize_tasks(self, worker_index, task_count):
        tasks = self.workers[worker_index].list_unstarted_tasks()[:task_count]
        super().authorize_tasks(worker_index, task_count)
        for task in tasks:
            tenant, content = task.delivery.email[4:6], task.message.partition(b",")[0]
            if task.is_authorized and (self.is_required or tenant in self.held_tenants):
                assert (tenant, hash_content(content)) in self.approved_contents, "unapproved content"

    @rule()
    def change_data(self):
        self.source.version = (self.source.version + 1) % 3

    @rule()
    def toggle_requirement(self):
        self.is_required = not self.is_required
        self.installation.write_report("usage", approval="required" if self.is_required else "none")
        sync_ledger(self.context)

    @rule(worker_index=WORKERS)
    def authorize_fresh_render(self, worker_index):
        """A faulty worker ignores the stored content. Only the ledger can stop it."""
        self.approve_and_run(worker_index, ["accepted"], "claimed", None)
        for task in self.workers[worker_index].list_unstarted_tasks():
            if task.content:
                task.content = self.source.render_content()
        self.authorize_tasks(worker_index, 9)

    @rule(decision=st.sampled_from(["approve", "approve", "reject", "rerender"]), tenants=TENANT_FILTERS)
    def decide_held_reports(self, decision, tenants):
        self.preview_decision(decision, tenants)
        self.apply_previewed_decision()

    @rule(worker_index=WORKERS, behaviors=BEHAVIOR_TRIPLES, last_stage=STAGES, worker_fault=WORKER_FAULTS)
    def approve_and_run(self, worker_index, behaviors, last_stage, worker_fault):
        self.run_worker(worker_index, behaviors)
        self.decide_held_reports("approve", None)
        self.change_data()
        self.run_until_fault(worker_index, behaviors, last_stage, worker_fault)

    @rule(decision=st.just("approve"), tenants=TENANT_FILTERS)
    def preview_decision(self, decision, tenants):
        held_filter = HeldFilter(DAY, DAY, tenants)
        self.stale_preview = held_filter, approval.preview_decision(self.context, decision, held_filter)

    @rule()
    def apply_previewed_decision(self):
        if not self.stale_preview:
            return
        held_filter, preview = self.stale_preview
        with suppress(DecisionChangedError):
            approval.apply_decision(self.context, preview.decision, held_filter, "A test.", preview.digest)
            if preview.decision == "approve":
                self.approved_contents |= {(report.tenant_id, report.content_hash) for report in preview.reports}

    @invariant()
    def check_held_reports_have_their_content(self):
        for report in approval.list_held_reports(self.context, HeldFilter(subjects=("content",))):
            self.held_tenants.add(report.tenant_id)
            assert hash_content(load_held_content(self.ledger, report)) == report.content_hash

    def run_drain_step(self):
        self.decide_held_reports("approve", None)
        super().run_drain_step()


def run_machine(installation, idempotent, examples, phases=(Phase.generate, Phase.shrink), machine=DeliveryMachine):
    installation.write_settings(delivery={"attempts": 3})
    context = installation.open_context()
    run_state_machine_as_test(
        lambda: machine(installation, context, idempotent),
        settings=settings(
            max_examples=examples,
            stateful_step_count=20,
            derandomize=True,
            deadline=None,
            phases=phases,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize("idempotent", [False, True])
def test_no_order_of_events_leads_to_a_duplicate_or_a_silent_loss(site, idempotent):
    run_machine(site, idempotent, examples=30)


@pytest.mark.parametrize("idempotent", [False, True])
def test_no_order_of_events_sends_unapproved_content(site, idempotent):
    run_machine(site, idempotent, examples=12, machine=ApprovalMachine)


def test_a_stored_message_is_not_repeated_under_the_approval_of_an_earlier_try(site):
    machine = ApprovalMachine(site, site.open_context(), idempotent=True)
    machine.reset_ledger(("deferred",) * 3, "recorded", None, is_required=False)

    machine.authorize_fresh_render(0)

    machine.teardown()
    assert site.count_states() == {"sent": 3}


def test_the_machine_detects_a_ledger_that_does_not_check_approvals(site):
    site.sql("""
        create or replace function daybook.find_missing_approval(d daybook.delivery, hash bytea)
        returns table (is_missing boolean) language sql stable as $$ select true where false $$
    """)
    machine = ApprovalMachine(site, site.open_context(), idempotent=False)
    machine.reset_ledger(("accepted",) * 3, "recorded", None, is_required=True)

    with pytest.raises(AssertionError, match="unapproved content"):
        machine.authorize_fresh_render(0)

    machine.teardown()


def drop_review_trigger(sql):
    sql("drop trigger doubt_ends_in_review on daybook.delivery")


def retry_reviews(sql):
    sql("""
        create function retry() returns trigger language plpgsql as
        $$ begin new.state := 'retrying'; return new; end $$;
        create trigger retry before update on daybook.delivery
        for each row when (new.state = 'review') execute function retry()
    """)


@pytest.mark.parametrize(
    ("break_ledger", "idempotent"), [(remove_fencing, False), (retry_reviews, False), (drop_review_trigger, True)]
)
def test_the_search_finds_the_fault_in_a_broken_ledger(site, break_ledger, idempotent):
    break_ledger(site.sql)
    with pytest.raises(AssertionError, match=r"a duplicate|the ledger denies it"):
        run_machine(site, idempotent, examples=200, phases=[Phase.generate])
