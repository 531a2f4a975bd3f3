"""Import the .glb of the same name into Blender, and set what glTF cannot hold.

Run `blender --python THIS_FILE`, or open it in Blender's text editor and press Run Script.
Written by smplifyx-cam.
"""

import json
import struct
from pathlib import Path

import bpy
import numpy


def main() -> None:
    opened = getattr(bpy.context.space_data, "text", None)
    script = Path(bpy.path.abspath(opened.filepath) if opened else __file__).absolute()
    glb = script.with_name(script.name.removesuffix(".blender.py") + ".glb")
    with glb.open("rb") as file:
        (length,) = struct.unpack("<12xI4x", file.read(20))
        clip = json.loads(file.read(length))["scenes"][0]["extras"]

    scene = bpy.context.scene
    untouched = not (bpy.data.filepath or bpy.data.is_dirty)
    if untouched and set(scene.objects.keys()) == {"Camera", "Cube", "Light"}:
        bpy.data.batch_remove([scene.objects["Camera"], scene.objects["Cube"]])
    # Importers disagree on what a fractional rate means, so import at a whole one and move the keys after.
    scene.render.fps, scene.render.fps_base = max(1, round(clip["fps"])), 1
    scene.frame_start, scene.frame_end = 0, clip["frames"] - 1
    if "bool" not in vars(numpy):  # Blender 3.4 needs this alias, and Debian runs it on a NumPy without it
        vars(numpy)["bool"] = bool
    earlier, actions = set(scene.objects), set(bpy.data.actions)
    bpy.ops.import_scene.gltf(filepath=str(glb), merge_vertices=True)
    scene.render.fps_base = scene.render.fps / clip["fps"]
    for action in set(bpy.data.actions) - actions:
        stretch(action, 1 / scene.render.fps_base)
    scene.frame_set(0)

    # A mesh with animated morphs is moved out of its node, which stays behind with its name.
    bpy.data.batch_remove(
        [item for item in set(scene.objects) - earlier if item.type == "EMPTY" and not item.children]
    )
    imported = sorted(set(scene.objects) - earlier, key=lambda item: item.name)
    for item in imported:
        if item.type == "MESH" and item.parent:
            item.name = f"{item.parent.name}_mesh"
        elif item.type == "MESH":
            item.display_type = "WIRE"  # the floor, which would hide the photo
    for camera in reversed([item for item in imported if item.type == "CAMERA"]):
        look_through(camera, glb.parent, clip["frames"])
    for area in bpy.context.screen.areas if bpy.context.screen else ():
        if area.type == "VIEW_3D":
            area.spaces[0].region_3d.view_perspective = "CAMERA"


def stretch(action: bpy.types.Action, factor: float) -> None:
    layers = getattr(action, "layers", ())
    bags = [bag for layer in layers for strip in layer.strips for bag in strip.channelbags]
    for holder in bags or [action]:
        for curve in holder.fcurves:
            keys = numpy.empty(2 * len(curve.keyframe_points), numpy.float32)
            curve.keyframe_points.foreach_get("co", keys)
            keys[::2] = (keys[::2] * factor).round(3)
            curve.keyframe_points.foreach_set("co", keys)
            curve.update()


def look_through(camera: bpy.types.Object, folder: Path, frames: int) -> None:
    scene, lens = bpy.context.scene, camera.data
    values = camera if "fx" in camera else camera.parent
    width, height, fx, fy, cx, cy = (values[key] for key in ("width", "height", "fx", "fy", "cx", "cy"))
    scene.camera = camera
    scene.render.resolution_x, scene.render.resolution_y = width, height
    scene.render.resolution_percentage = 100
    scene.render.pixel_aspect_x, scene.render.pixel_aspect_y = max(1, fy / fx), max(1, fx / fy)
    lens.sensor_fit, lens.sensor_width, lens.lens = "HORIZONTAL", 36, 36 * fx / width
    lens.shift_x, lens.shift_y = ((width - 1) / 2 - cx) / width, (cy - (height - 1) / 2) * fx / fy / width
    if values["background"] and (folder / values["background"]).is_file():
        background = lens.background_images.new()
        background.image = bpy.data.images.load(str(folder / values["background"]))
        background.alpha, lens.show_background_images = 1, True
        if frames > 1:
            background.image.source = "SEQUENCE"
            background.image_user.frame_start, background.image_user.frame_duration = 0, frames


if __name__ == "__main__":
    main()
