"""Three models, written for PyTorch. test_ported_models.py runs them with the imports changed."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    def __init__(self, before, after, times):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(2, before), nn.SiLU(), nn.Conv2d(before, after, 3, 1, 1)
        )
        self.time = nn.Linear(times, 2 * after)
        self.norm = nn.InstanceNorm2d(after, affine=True)
        self.second = nn.Conv2d(after, after, 3, padding=1)
        self.skip = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        scale, shift = self.time(F.silu(time))[:, :, None, None].chunk(2, dim=1)
        h = torch.addcmul(shift, self.norm(self.first(x)), 1 + scale)
        return self.skip(x) + self.second(F.silu(h))


class PixelAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Conv1d(width, 3 * width, 1)

    def forward(self, x):
        b, c, h, w = x.size()
        q, k, v = self.qkv(x.view(b, c, -1)).split(c, dim=1)
        scores = torch.baddbmm(q.new_empty(1), q.transpose(1, 2), k, beta=0, alpha=c**-0.5)
        return x + torch.bmm(v, scores.softmax(-1).mT).view(b, c, h, w).contiguous()


class Diffusion(nn.Module):
    """A U-Net that predicts the noise in an image."""

    def __init__(self, width=4, steps=50):
        super().__init__()
        self.width = width
        self.register_buffer("kept", (1 - torch.linspace(1e-4, 0.2, steps)).cumprod(0))
        self.time = nn.Sequential(nn.Linear(width, 8), nn.GELU(), nn.Linear(8, 8))
        self.stem = nn.Conv2d(1, width, 3, padding=1, padding_mode="reflect")
        self.high = Residual(width, width, 8)
        self.down = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(4 * width, 2 * width, 1))
        self.low = Residual(2 * width, 2 * width, 8)
        self.attention = PixelAttention(2 * width)
        self.up = Residual(3 * width, width, 8)
        self.head = nn.Conv2d(width, 1, 1)
        self.head.bias.data.zero_()

    def forward(self, image, noise, t):
        with torch.no_grad():
            kept = self.kept.gather(0, t).view(-1, 1, 1, 1)
            x = kept.sqrt() * image + (1 - kept).sqrt() * noise
        rates = torch.exp(-math.log(100) * torch.arange(self.width // 2).type_as(x) / self.width)
        angles = torch.outer(t.to(x.dtype), rates)
        time = self.time(torch.hstack([angles.sin(), angles.cos()]))
        high = self.high(self.stem(x), time)
        low = self.attention(self.low(self.down(high), time))
        low = F.interpolate(low, size=high.shape[-2:], mode="bilinear", align_corners=False)
        out = self.head(self.up(torch.cat([low, high], dim=1), time))
        return F.smooth_l1_loss(out, noise), out


class ViT(nn.Module):
    """Its places are learnt for a 2 x 2 grid of patches, and resized to the image's."""

    def __init__(self, width=8, classes=3):
        super().__init__()
        self.patches = nn.Unfold(2, stride=2)
        self.embed = nn.Linear(4, width)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.places = nn.Parameter(torch.empty(1, width, 2, 2))
        layer = nn.TransformerEncoderLayer(
            width, 2, 16, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), False)
        self.head = nn.Linear(width, classes)
        nn.init.trunc_normal_(self.places, std=0.2)
        self.apply(self.initialise)

    @torch.no_grad()
    def initialise(self, module):
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            module.bias.data.normal_(0, 0.02)

    def forward(self, images, labels):
        places = F.interpolate(self.places, [n // 2 for n in images.shape[2:]], mode="bicubic")
        x = self.embed(self.patches(images).transpose(1, 2)) + places.flatten(2).permute(0, 2, 1)
        x = torch.cat((self.token.expand(x.size(0), -1, -1), x), 1)
        logits = self.head(self.encoder(x).select(1, 0))
        return F.cross_entropy(logits, labels, label_smoothing=0.1), logits


class GraphAttention(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(before, after))
        self.score = nn.Linear(2 * after, 1, bias=False)
        self.norm = nn.BatchNorm1d(after)
        nn.init.orthogonal_(self.weight)

    def forward(self, x, edges):
        source, target = edges
        h = torch.mm(x, self.weight)
        scores = F.leaky_relu(self.score(torch.cat([h[source], h[target]], -1)).squeeze(-1), 0.2)
        top = h.new_zeros(len(h)).scatter_reduce(0, target, scores, "amax", include_self=False)
        weights = (scores - top.detach()[target]).exp()
        total = h.new_zeros(len(h)).index_add_(0, target, weights).clamp_min(1e-9)
        out = torch.zeros_like(h)
        out.index_add_(0, target, h.index_select(0, source) * (weights / total[target])[:, None])
        return F.elu(self.norm(out + h))


class GraphNetwork(nn.Module):
    """It predicts a number for each of several graphs."""

    def __init__(self, graphs=3):
        super().__init__()
        self.graphs = graphs
        self.layers = nn.ModuleList([GraphAttention(5, 6), GraphAttention(6, 6)])
        self.head = nn.Linear(12, 1)

    def forward(self, x, edges, graph, wanted):
        for layer in self.layers:
            x = layer(x, edges)
        index, blank = graph.unsqueeze(1).expand_as(x), x.new_zeros(self.graphs, x.size(1))
        pooled = [
            blank.scatter_reduce(0, index, x, how, include_self=False) for how in ("mean", "amax")
        ]
        out = self.head(torch.cat(pooled, 1)).t()[0]
        return F.mse_loss(out, wanted), out
