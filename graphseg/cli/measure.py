"""``graphseg measure``: a table of the objects in any program's labels."""

from typing import Any

import click

from .common import (
    ALL_TIMES,
    check_has_frames,
    filter_options,
    object_filter,
    open_input,
    overwrite_option,
    selection_options,
    spacing_option,
    with_unit,
    world_option,
)


@click.command("measure")
@click.argument("image")
@click.argument("labels")
@click.option("--table", metavar="CSV", help="Where to write; by default, standard output.")
@click.option("--classes", "as_classes", is_flag=True, help="The values are classes, not objects.")
@click.option("--mask", metavar="FILE", help="Measure only where this is not 0.")
@filter_options
@world_option
@spacing_option
@selection_options(all_times=True)
@overwrite_option
def command(
    image: str,
    labels: str,
    table: str | None,
    as_classes: bool,
    mask: str | None,
    min_size: float | None,
    max_size: float | None,
    drop_border: bool,
    world: bool,
    time: int | str | None,
    overwrite: bool,
    **selection: Any,
) -> None:
    """Measure in IMAGE each object of LABELS: a label image, a GeoJSON file or a RoiSet.

    0 is the background. In a black and white mask, each connected part is an object.
    """
    import pandas

    from ..core.errors import InputError
    from ..core.image import as_image
    from ..io.reading import read_labels, read_mask
    from ..io.writing import check_outputs, check_suffix, spreadsheet_safe, write_table
    from ..objects.class_table import class_table
    from ..objects.measuring import is_kept, measure, with_gaps_as_nan
    from .label_files import as_objects, check_not_an_image, read_class_file

    kept = object_filter(min_size, max_size, drop_border)
    if as_classes and kept:
        raise InputError("Only objects are filtered. Drop --classes, or the filters.")
    file = open_input(image, time=0 if time == ALL_TIMES else time, **selection)
    if time == ALL_TIMES:
        check_has_frames(file)
    check_suffix(table, (".csv",))
    check_outputs([table], [*file.sources, labels, mask], overwrite)
    parts = []
    for frame in range(file.stored.length("T")) if time == ALL_TIMES else [time]:
        read = file.with_selection(time=frame).read()
        inside = read_mask(mask, read) if mask else None
        if as_classes:
            rows = class_table(read_class_file(labels, read), as_image(read, mask=inside))
        else:
            objects = read_labels(labels, read)
            check_not_an_image(objects, labels)
            objects = as_objects(objects, labels, of_ones=True)
            rows = measure(objects, as_image(with_gaps_as_nan(read, objects), mask=inside))
            rows = rows[is_kept(rows, **kept)]
        parts.append(
            rows.assign(frame=frame)[["frame", *rows.columns]] if time == ALL_TIMES else rows
        )
    rows = with_unit(pandas.concat(parts, ignore_index=True), file.outline, world)
    rows.insert(0, "image", image)
    if table:
        write_table(table, rows, overwrite=overwrite)
        click.echo(f"Wrote {table}: {len(rows):,} row{'s' * (len(rows) != 1)}")
    else:
        click.echo(spreadsheet_safe(rows).to_csv(index=False, lineterminator="\n"), nl=False)
