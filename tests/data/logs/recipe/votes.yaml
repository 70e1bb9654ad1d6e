task: votes
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
doc_to_text: "1 + 1 = 2\n{{question}} ="
doc_to_target: "{{answer}}"
output_type: generate_until
repeats: 4
generation_kwargs: {until: ["\n"], do_sample: true, temperature: 0.9, max_gen_toks: 6}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
filter_list:
  - name: first
    filter: [{function: regex, regex_pattern: '(\d+)'}, {function: take_first}]
  - name: maj@4
    filter: [{function: regex, regex_pattern: '(\d+)'}, {function: majority_vote}, {function: take_first}]
