"""Stable Diffusion's pipeline with tiny random parts, in float16 and with a compiled U-Net."""

import diffusers
import torch

unet = diffusers.UNet2DConditionModel(
    sample_size=8,
    block_out_channels=(16,),
    down_block_types=("CrossAttnDownBlock2D",),
    up_block_types=("UpBlock2D",),
    mid_block_type=None,
    layers_per_block=1,
    cross_attention_dim=16,
    attention_head_dim=2,
    norm_num_groups=4,
)
vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
pipeline = diffusers.StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)
pipeline.to("cuda", torch.float16)
pipeline.unet = torch.compile(unet.to(memory_format=torch.channels_last), mode="reduce-overhead", fullgraph=True)
prompt, negative = torch.randn(2, 1, 4, 16, device="cuda", dtype=torch.float16)
generator = torch.Generator("cuda").manual_seed(0)
pipeline(prompt_embeds=prompt, negative_prompt_embeds=negative, num_inference_steps=2, generator=generator)
