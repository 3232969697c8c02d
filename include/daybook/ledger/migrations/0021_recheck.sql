-- The progress of `recheck_after`, for each recent date of a type that sets it. Every delivery that ended up to
-- `checked_through` has been compared with the source, and no other is due for that before `next_at`.
create table daybook.recheck (
    report_type text collate "C" not null,
    report_date date not null,
    checked_through timestamptz not null,
    next_at timestamptz not null,
    primary key (report_type, report_date)
);

create index event_recheck on daybook.event (at) where kind = 'recheck';
