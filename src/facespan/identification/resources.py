"""The long-lived components that the operations of one gallery share."""

from collections.abc import Iterable

from facespan.engines import Engine
from facespan.engines.settings import EngineSettings
from facespan.identification.engine_resolver import EngineResolver
from facespan.identification.matcher_cache import MatcherCache
from facespan.identification.screening import FaceScreener
from facespan.person_names import normalize_name
from facespan.storage.connection import Location, gallery_exists
from facespan.storage.gallery_store import GalleryStore


class GalleryResources:
    def __init__(self, location: Location, settings: EngineSettings, *, create: bool) -> None:
        engine: Engine | None = None
        if settings.engine or (create and not gallery_exists(location)):
            engine = settings.load_engine()  # first, so that an invalid engine creates no file
        self.location = location
        self.store = GalleryStore(location, create=create)
        self.engine_resolver = EngineResolver(self.store, settings, engine)
        self.matcher_cache = MatcherCache(self.store, self.engine_resolver)
        self.face_screener = FaceScreener(self.store)
        try:
            if engine:
                self.engine_resolver.check_compatibility(engine)
            if engine and create and not self.store.get_engine():
                self.engine_resolver.bind_engine(engine)
        except BaseException:
            self.store.close()
            raise

    def get_person_ids(self, people: str | Iterable[str]) -> frozenset[int]:
        names = [people] if isinstance(people, str) else people
        return frozenset(self.store.get_person_id(normalize_name(name)) for name in names)
