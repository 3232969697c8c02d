-- Who gets which report, and when. Columns beyond those that Daybook knows reach reports as tenant.<column>.
select id as tenant_id, name, timezone, locale, send_at, cutoff, recipients,
       'enrollment-summary' as reports, color, currency
from schools

union all

-- A tenant can be any audience. A news day ends at 04:00.
select id, name, timezone, locale, time '06:00', time '04:00',
       array(select email from editors where desk_id = desks.id order by email),
       'newsroom-digest', color, null
from desks

union all

select id, name, timezone, locale, time '07:00', time '00:00', array[email],
       'clinic-activity', color, null
from clinics

union all

-- store-sales has its own recipients, so the owner's address gets only the invoice.
select id, name, timezone, locale, time '06:00', time '00:00', array[email],
       'store-sales, platform-invoice', color, currency
from chains
