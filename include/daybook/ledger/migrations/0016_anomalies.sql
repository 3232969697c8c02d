-- The last evaluation of `anomaly_check` for a type's date. `reason` counts tenants, and holds no figure of a report.
-- The sample is drawn from the reports that were due at `due_through`. The date is evaluated again from `recheck_at` on.
create table daybook.anomaly_verdict (
    report_date date not null,
    report_type text collate "C" not null,
    state text not null check (state in ('pending', 'passed', 'anomalous', 'not_ready', 'error')),
    reason text not null,
    due_through timestamptz not null,
    checked_at timestamptz not null default now(),
    recheck_at timestamptz not null,
    -- The worker that is evaluating it. Another one takes over once that worker's lease has ended.
    evaluator uuid,
    primary key (report_date, report_type)
);

-- One row if `anomaly_check` holds the type's date, else none. The cause `anomaly_pending` means that there is no
-- verdict yet, which a worker resolves by itself. The caller applies overrides.
create function daybook.get_anomaly_hold(for_date date, for_type text)
returns table (cause text, reason text) language sql stable as $$
    select case when v.state in ('anomalous', 'error') then 'anomaly' else 'anomaly_pending' end,
           case when v.state not in ('pending', 'passed') then v.reason
                else 'It is waiting for the anomaly check of its date.' end
    from (select) single
    left join lateral (
        select * from daybook.anomaly_verdict v where (v.report_date, v.report_type) = (for_date, for_type) offset 0
    ) v on true
    -- The subquery runs once per statement, so a type without `anomaly_check` costs no lookup.
    where for_type = any (array(select y.report_type from daybook.report_type y where y.anomaly_check))
      and (v.state = 'passed' and v.recheck_at > now()) is not true
$$;
