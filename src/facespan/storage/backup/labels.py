"""The `labels` members of a backup: conversion between their chunks and the label tables."""

from collections import defaultdict
from collections.abc import Collection
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from facespan.batching import group_values
from facespan.storage.backends.base import Database
from facespan.storage.backup import schema
from facespan.storage.sql_batching import pack_path, unpack_path
from facespan.storage.xmp_store import pack_hashes, unpack_hashes

_FACE_COLUMNS = "id, person, ignored, origin, imported, enrolled, descriptor, xmp_names"
_REGION_COLUMNS = "digest, file, x, y, width, height, page, start, finish"
_CROP_COLUMNS = "cropped, x, y, width, height, jpeg"
SELECT_LABELED_FACES = f"SELECT {_FACE_COLUMNS} FROM labeled_faces"


class LabelBatch(NamedTuple):
    """One chunk of labeled faces, with the concatenated data of those that have any."""

    columns: schema.LabelsChunk
    embedding_data: bytes
    jpeg_data: bytes


def load_label_batch(database: Database, columns: list[list[Any]]) -> LabelBatch:
    """Return the chunk of `database` for the `columns` of a page of `SELECT_LABELED_FACES`."""
    ids, person_ids, ignored, origins, imported, enrolled, embeddings, xmp_names = columns

    def select_rows(table: str, fields: str) -> list[Any]:
        query = f"SELECT labeled_face, {fields} FROM {table} WHERE labeled_face BETWEEN ? AND ?"
        return database.execute(query + " ORDER BY 1, 2", ids[0], ids[-1])

    rejected_ids, regions = group_values(select_rows("rejections", "person")), defaultdict(list)
    for key, digest, file, *box, page, start, end in select_rows("label_regions", _REGION_COLUMNS):
        region = schema.RegionEntry.model_construct(
            digest=digest.hex(), file=unpack_path(file), box=box, page=page, start=start, end=end
        )
        regions[key].append(region)
    crop_rows = select_rows("label_crops", _CROP_COLUMNS)
    crops = {
        key: schema.LabelCropEntry.model_construct(
            cropped=bool(cropped), x=x, y=y, width=width, height=height, byte_count=len(jpeg)
        )
        for key, cropped, x, y, width, height, jpeg in crop_rows
    }
    chunk = schema.LabelsChunk.model_construct(
        ids=ids,
        person_ids=person_ids,
        rejected_ids=[rejected_ids.get(key, []) for key in ids],
        ignored_flags=[*map(bool, ignored)],
        origins=origins,
        imported_flags=[*map(bool, imported)],
        enrolled_flags=[*map(bool, enrolled)],
        embedding_flags=[*map(bool, embeddings)],
        regions=[regions[key] for key in ids],
        xmp_name_hashes=[None if each is None else unpack_hashes(each) for each in xmp_names],
        crops=[*map(crops.get, ids)],
    )
    jpeg_data = b"".join(row[-1] for row in crop_rows)
    return LabelBatch(chunk, b"".join(filter(None, embeddings)), jpeg_data)


def validate_label_batch(batch: LabelBatch, person_ids: Collection[int]) -> None:
    """Raise `ValueError` if `batch` is inconsistent or has a person outside `person_ids`."""
    columns = batch.columns
    if any(columns.embedding_flags) and not batch.embedding_data:
        raise ValueError("the labels have embeddings, but dimensions is 0")
    referenced_ids = {*filter(None, columns.person_ids)}.union(*columns.rejected_ids)
    if not referenced_ids.issubset(person_ids):
        raise ValueError("a label refers to a person who is not in the people table")
    for rejected_ids, regions in zip(columns.rejected_ids, columns.regions, strict=True):
        keys = [*rejected_ids, *(region.digest for region in regions)]
        if len(set(keys)) != len(keys):
            raise ValueError("a label has a duplicate rejection or region")
    if not (np.abs(np.frombuffer(batch.embedding_data, "<f4")) < 1.01).all():
        raise ValueError("the embedding of a label is not of unit length")


def insert_label_batch(database: Database, batch: LabelBatch) -> None:
    columns = batch.columns
    embeddings, jpegs = BytesIO(batch.embedding_data), BytesIO(batch.jpeg_data)
    embedding_size = len(batch.embedding_data) // max(sum(columns.embedding_flags), 1)
    faces = zip(
        *(columns.ids, columns.person_ids, columns.ignored_flags, columns.origins),
        *(columns.imported_flags, columns.enrolled_flags),
        (embeddings.read(embedding_size) if flag else None for flag in columns.embedding_flags),
        map(pack_hashes, columns.xmp_name_hashes),
        strict=True,
    )
    database.bulk_insert("labeled_faces", _FACE_COLUMNS, faces)
    rejections, regions, crops = [], [], []
    for index, key in enumerate(columns.ids):
        rejections += [(key, person_id) for person_id in columns.rejected_ids[index]]
        for region in columns.regions[index]:
            position = *region.box, region.page, region.start, region.end
            regions.append((key, bytes.fromhex(region.digest), pack_path(region.file), *position))
        if crop := columns.crops[index]:
            crops.append((key, crop.cropped, *crop.read_row(jpegs)))
    database.bulk_insert("rejections", "labeled_face, person", rejections)
    database.bulk_insert("label_regions", f"labeled_face, {_REGION_COLUMNS}", regions)
    database.bulk_insert("label_crops", f"labeled_face, {_CROP_COLUMNS}", crops)
