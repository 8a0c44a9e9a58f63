"""`avgfix rebase`: runs the user's git, settles the conflicts of fixes, and commits the fixes that are missing."""
