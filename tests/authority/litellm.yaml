# A real proxy for test_litellm.py. Its models are mocks, whose answers count as 20 tokens.
model_list:
  - model_name: fast/a
    litellm_params: &dear
      model: openai/dear
      mock_response: hi
      mock_delay: 0.2
      input_cost_per_token: 0
      output_cost_per_token: 0.0125
    model_info: &size {max_output_tokens: 1000}
  - {model_name: fast/deep/b, litellm_params: *dear, model_info: *size}
  - {model_name: slow/a, litellm_params: *dear, model_info: *size}
  - model_name: fast/cheap
    litellm_params: {<<: *dear, model: openai/cheap, output_cost_per_token: 0.000125}
    model_info: *size
litellm_settings:
  telemetry: false
  default_key_generate_params: {budget_duration: 30d}
  upperbound_key_generate_params: {max_budget: 1000}
general_settings:
  master_key: sk-admin-of-the-tests-0123456789abcdef
