-- The archive needs no index here: an object's path follows from a delivery's key and `content_hash`.

-- Path prefixes that `forget` must delete from the archive. A row stays until that has succeeded.
create table daybook.archive_deletion (
    prefix text collate "C" primary key
);

-- Objects that a download link refers to. `archive.retention` keeps each until `expires_at`.
create table daybook.archive_pin (
    path text collate "C" primary key,
    expires_at timestamptz not null
);
