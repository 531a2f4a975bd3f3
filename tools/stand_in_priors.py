"""Pose priors in the file layouts of SMPLify's mixture and of VPoser, which cannot be shipped."""

import argparse
import pickle
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import nn

from smplifyx_cam.geometry import batch_last as bl

_V1_LAYERS = "enc_bn1 enc_fc1 enc_bn2 enc_fc2 enc_mu enc_logvar dec_fc1 dec_fc2 dec_out"


def write_mixture_of(path: Path, poses: np.ndarray) -> None:
    """Eight Gaussians over body poses (N, 63), and SMPL's six hand values."""
    poses = np.pad(poses.astype(float), ((0, 0), (0, 6)))
    means, labels = kmeans2(poses, 8, minit="points", seed=0)
    covars = np.array([np.cov(poses[labels == k].T) + 0.03**2 * np.eye(69) for k in range(8)])
    content = {"means": means, "covars": covars, "weights": np.bincount(labels) / len(poses)}
    path.write_bytes(pickle.dumps(content, protocol=2))


def write_vposer(path: Path, version: int, poses: np.ndarray | None = None) -> tuple[nn.Module, nn.Module]:
    """Random, or briefly trained on body poses (N, 63). Gives the encoder of the mean, and the decoder."""
    torch.manual_seed(version)
    leaky, drop = nn.LeakyReLU(0.2 if version == 1 else 0.01), nn.Dropout(0.1)
    bn1, fc1, bn2, fc2 = nn.BatchNorm1d(63), nn.Linear(63, 512), nn.BatchNorm1d(512), nn.Linear(512, 512)
    mu, logvar, out = nn.Linear(512, 32), nn.Linear(512, 32), nn.Linear(512, 126)
    decoder = nn.Sequential(nn.Linear(32, 512), leaky, drop, nn.Linear(512, 512), leaky, out)
    out.bias.data += torch.eye(3, 2).flatten().repeat(21)
    for norm in (bn1, bn2):
        for values in (norm.weight, norm.bias, *norm.buffers())[:4]:
            values.data += 0.3 * torch.rand_like(values)
    if version == 1:
        trunk = nn.Sequential(bn1, fc1, leaky, bn2, drop, fc2, leaky)
        layers = zip(
            _V1_LAYERS.split(), (bn1, fc1, bn2, fc2, mu, logvar, decoder[0], decoder[3], out), strict=True
        )
        model = nn.ModuleDict({f"bodyprior_{name}": layer for name, layer in layers})
    else:
        trunk = nn.Sequential(nn.Flatten(), bn1, fc1, leaky, bn2, drop, fc2, nn.Linear(512, 512))
        heads = nn.ModuleDict({"mu": mu, "logvar": logvar})
        model = nn.ModuleDict({"encoder_net": nn.Sequential(*trunk, heads), "decoder_net": decoder})

    if poses is not None:
        optimiser = torch.optim.Adam(model.parameters(), 1e-3)
        for batch in torch.tensor(poses)[torch.randint(len(poses), (800, 128))]:
            features = trunk(batch)
            mean, sigma = mu(features), nn.functional.softplus(logvar(features))
            columns = decoder(mean + sigma * torch.randn_like(sigma)).T.unflatten(0, (21, 3, 2)).unbind(2)
            miss = bl.columns_to_matrix(*columns) - bl.rotvec_to_matrix(batch.T.unflatten(0, (21, 3)))
            optimiser.zero_grad()
            (miss.square().sum() / 0.02 + (mean.square() + sigma.square() - 2 * sigma.log()).sum()).backward()
            optimiser.step()

    if version == 1:
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=False)
    else:
        content = {"state_dict": model.state_dict(prefix="vp_model."), "hparams": argparse.Namespace(a=1)}
        torch.save(content, path)
    return nn.Sequential(*trunk, mu).eval().requires_grad_(False), decoder.eval().requires_grad_(False)
