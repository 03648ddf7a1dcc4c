import torch


@torch.compile
def attend(scores, keep):
    masked = scores.masked_fill(~keep, float("-inf"))
    return masked, masked.softmax(-1), scores.abs().log(), torch.fft.rfft(scores), torch.empty(7)


keep = torch.rand(8, 32) > 0.5
keep[0] = False
print(attend(torch.randn(8, 32).relu(), keep)[1].isnan().sum())
