"""The formats of `check`. Each module has `write(report, out)`."""
