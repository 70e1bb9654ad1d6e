task: filters
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
doc_to_text: "1 + 1 = 2\n{{question}} ="
doc_to_target: "{{answer}}"
output_type: generate_until
generation_kwargs: {until: ["\n"], do_sample: false, max_gen_toks: 6}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
filter_list:
  - name: one-digit
    filter: [{function: regex, regex_pattern: '(\d)'}, {function: take_first}]
  - name: number
    filter: [{function: regex, regex_pattern: '(\d+)'}, {function: take_first}]
