"""The exceptions that streamlr raises. Each message is one line that names the cause."""


class StreamlrError(Exception):
    """The base class of all streamlr errors."""

    unsent = 0
    """From a producer: this many observations are still in its `unsent`."""

    def __str__(self) -> str:
        return "; ".join([super().__str__(), *self._describe_progress()])

    def _describe_progress(self) -> list[str]:
        subject = "1 observation is" if self.unsent == 1 else f"{self.unsent:,} observations are"
        return [f"{subject} not sent: see `unsent`"] if self.unsent else []


class InputError(StreamlrError, ValueError):
    """A name, setting, argument or file that cannot be used as it is."""


class NoFitError(StreamlrError):
    """The query needs a fitted line, and the data does not determine one yet."""


class UnknownModelError(StreamlrError):
    """No model has this name."""


class ConflictError(StreamlrError):
    """The model exists with settings that cannot change while it holds data."""


class DamagedError(StreamlrError):
    """A model's stored data is corrupt or from a newer release. It is left unchanged."""


class DeliveryError(StreamlrError):
    """A request failed. For a push, the attributes say how much was delivered."""

    sent = 0
    """This many observations, from the first on, are in Redis."""
    unsure = 0
    """The next this many are all in Redis or all not: the reply was lost."""
    outcome_unknown = False
    """Whether Redis may have executed the request despite the error."""

    def _describe_progress(self) -> list[str]:
        if self.unsent or not (self.sent or self.unsure):
            return super()._describe_progress()
        uncertain = f", and perhaps the next {self.unsure:,}" if self.unsure else ""
        return [f"{self.sent:,} observations went in{uncertain}"]


class ServerError(DeliveryError):
    """Redis rejected the request."""


class UnavailableError(ServerError):
    """Redis is unreachable, or temporarily unable to serve the request."""


class BacklogError(DeliveryError):
    """The model's backlog is at its limit."""


class NotLearnedError(StreamlrError):
    """The observations are queued in Redis, but no worker has learned them yet."""
