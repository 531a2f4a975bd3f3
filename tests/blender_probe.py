"""Runs inside Blender after an import script: saves what Blender made of the scene, and starts afresh."""

import json
import sys
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix

folder = Path(sys.argv[-1])
stem = folder / str(len(list(folder.glob("*.json"))))
scene, render = bpy.context.scene, bpy.context.scene.render
meshes = [item for item in scene.objects if item.type == "MESH"]
rigs = [item for item in scene.objects if item.type == "ARMATURE"]
cameras = sorted((item for item in scene.objects if item.type == "CAMERA"), key=lambda item: item.name)


def transformed(matrix, points):
    return np.pad(points, ((0, 0), (0, 1)), constant_values=1) @ np.array(matrix).T


arrays = {}
for frame in range(scene.frame_start, scene.frame_end + 1):
    scene.frame_set(frame)
    graph = bpy.context.evaluated_depsgraph_get()
    for item in meshes:
        vertices = item.evaluated_get(graph).data.vertices
        points = np.empty(3 * len(vertices), np.float32)
        vertices.foreach_get("co", points)
        arrays[f"{item.name}/{frame}"] = transformed(item.matrix_world, points.reshape(-1, 3))[:, :3]
    for rig in rigs:
        heads = np.array([bone.head for bone in rig.pose.bones])
        arrays[f"{rig.name}/{frame}"] = transformed(rig.matrix_world, heads)[:, :3]
    for camera in cameras:
        size = {"x": render.resolution_x, "y": render.resolution_y}
        lens = camera.calc_matrix_camera(
            graph, **size, scale_x=render.pixel_aspect_x, scale_y=render.pixel_aspect_y
        )
        arrays[f"{camera.data.name}/{frame}"] = np.array(lens @ Matrix.inverted(camera.matrix_world))
np.savez(stem, **arrays)

facts = {
    "size": [render.resolution_x, render.resolution_y],
    "fps": render.fps / render.fps_base,
    "frames": scene.frame_end + 1,
    "camera": scene.camera.data.name,
    "bones": {rig.name: [bone.name for bone in rig.pose.bones] for rig in rigs},
    "uvs": {item.name: len(item.data.uv_layers) for item in meshes},
    "backgrounds": [
        [back.image.filepath_from_user(image_user=back.image_user), list(back.image.size)]
        for camera in cameras
        for back in camera.data.background_images
    ],
}
stem.with_suffix(".json").write_text(json.dumps(facts))

scene.objects["floor"].hide_render = True
render.engine, render.film_transparent, render.resolution_percentage = "CYCLES", True, 25
scene.cycles.samples, scene.cycles.max_bounces, scene.cycles.use_denoising = 1, 0, False
scene.cycles.filter_width = 0.01
render.filepath = str(stem.with_suffix(".png"))
bpy.ops.render.render(write_still=True)
bpy.ops.wm.read_homefile(use_factory_startup=True)
