#!/usr/bin/env bash
# Makes the logs in the folder above, with lm-eval 0.4.13 and Inspect 0.3.298. Run it in a copy of
# this folder. Tracebacks, paths and descriptions of the machine were then blanked in the logs,
# and Inspect's were named after their folders.
model=HuggingFaceTB/SmolLM2-135M-Instruct

harness() {
  lm_eval --model hf --model_args "pretrained=$model,dtype=float32" --device cpu --batch_size 8 \
    --include_path . --log_samples "$@"
}
harness --tasks filters,votes,choices --output_path lm-eval/results.json
harness --tasks filters --limit 3 --output_path lm-eval-limit/results.json

# $SERVER is a stand-in on loopback, which replies with a digit that follows from the seed.
served() {
  lm_eval --model local-chat-completions --apply_chat_template --include_path . --log_samples \
    --model_args "model=mock,base_url=$SERVER/v1/chat/completions,api_key=made-up-key" \
    --tasks votes --output_path lm-eval-server/out.json "$@"
}
served
served --gen_kwargs seed=None

sums() {
  inspect eval sums.py --model "hf/$model" -M device=cpu --max-tokens 12 --display plain "$@"
}
sums --epochs 3 --temperature 0.7 --log-dir epochs
sums --epochs 2 --temperature 0.7 -T broken=true --no-fail-on-error --log-dir errored
sums --epochs 2 --temperature 0.7 -T broken=true --max-samples 1 --log-dir stopped
sums -M do_sample=false --limit 2 --log-format json --log-dir limit
