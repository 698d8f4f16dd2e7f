"""The answers of `explain`, `capacity`, `audit` and `init`."""
