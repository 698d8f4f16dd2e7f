"""The one error that reading a file can raise."""


class InputError(Exception):
    """A file that cannot be read or understood. `line` is None if the whole file is at fault."""

    def __init__(self, file: str, line: int | None, cause: str) -> None:
        super().__init__(f"{file}:{line}: {cause}" if line else f"{file}: {cause}")
        self.file = file
        self.line = line
        self.cause = cause

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.file, self.line, self.cause)
