"""The archive of sent reports: one object for each distinct content of a report."""
