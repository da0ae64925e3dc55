"""What the user asks for. Nothing here talks to a store or a scheduler."""

from shim.task.base import Frozen, explain
from shim.task.image import Image, ImageKind, Runtime, anchored_image
from shim.task.model import IMAGES_WORKDIR, WHAT_TO_RUN, Task, check_together, exclusive_places, refuse_overlap
from shim.task.packages import (
    CALLERS,
    CURRENT,
    anchored_entry,
    entries_of,
    is_path,
    with_credentials,
    without_credentials,
)
from shim.task.paths import (
    GLOB,
    Input,
    Mount,
    Output,
    anchored_source,
    beyond_htcondor,
    fixed_part,
    is_named,
    is_url,
    may_be_glob,
)
from shim.task.site_keys import IMAGELESS_UNIVERSES, SiteKeys, identity, layered
from shim.task.units import AUTO, GIB, MIB, Duration, Size, format_duration, format_size, parse_duration, parse_size
from shim.task.urls import SHARED_FILE, WEB, Url, arrival_name, path_of
