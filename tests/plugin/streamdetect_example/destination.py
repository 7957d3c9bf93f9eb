from pathlib import Path

import msgspec

from streamdetect.destinations import Sender, SendError


class Folder(Sender):
    """Keeps each incident's latest state in a file of its own."""

    is_pager = False

    class Settings(msgspec.Struct):
        path: str

    def __init__(self, settings):
        self.folder = Path(settings.path)

    def send(self, notices):
        [(incident, _receipt)] = notices
        try:
            (self.folder / f"{incident.id}.json").write_bytes(msgspec.json.encode(incident))
        except OSError as error:
            raise SendError(error.strerror) from None
