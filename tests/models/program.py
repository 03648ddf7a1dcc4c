"""Runs one program of the suite: `python program.py DEVICE [NAME]`."""

import sys

import planting
import torch
import zoo

name = "vit-eval-float32"
planted = False  # put a small error into one output or one gradient

device = sys.argv[1]
family, task, precision, *extras = (sys.argv[2] if sys.argv[2:] else name).split("-")
model, inputs = getattr(zoo, family)()

if "lora" in extras:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False))
if "checkpointed" in extras:
    model.gradient_checkpointing_enable()
if precision == "tf32":
    torch.set_float32_matmul_precision("high")
dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
model.to(device, dtype).train(task == "train")
inputs = {key: value.to(device, dtype if value.is_floating_point() else None) for key, value in inputs.items()}
autocast = torch.autocast(device, torch.bfloat16, enabled=precision == "autocast")

options = {"mode": "reduce-overhead"} if "graphs" in extras else {}
if planted:
    options = {"backend": planting.backend(1.1 if precision in ("bfloat16", "autocast") else 1.01, task == "train")}
if "regional" in extras:
    for block in model.model.layers:
        block.compile(**options)
elif task == "generate":
    model.forward = torch.compile(model.forward, **options)
else:
    model = torch.compile(model, **options)

if task == "generate":
    ids = inputs["input_ids"]
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=4, min_new_tokens=4, do_sample=False)
elif task == "eval":
    for _ in range(3):
        with torch.no_grad(), autocast:
            model(**inputs)
else:
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-4)
    update = torch.compile(optimizer.step) if "optimizer" in extras and not planted else optimizer.step
    for _ in range(3):
        with autocast:
            output = model(**inputs)
            if isinstance(output, torch.Tensor):
                loss = torch.nn.functional.cross_entropy(output, torch.arange(4, device=device))
            else:
                loss = output.loss
        loss.backward()
        update()
        optimizer.zero_grad()
