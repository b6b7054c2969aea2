// The calls that llama_cpp.py needs. llama.cpp's own take structs whose layout changes between its releases.
#include <cstdlib>
#include <llama.h>
#include <numeric>
#include <vector>

static llama_model* model;
static llama_context* context;

// Replaces the open model, and gives the size of the vocabulary.
extern "C" int open_model(const char* path, int threads) {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    llama_backend_init();
    if (context) llama_free(context), llama_model_free(model);
    auto model_options = llama_model_default_params();
    model_options.n_gpu_layers = 0;
    auto options = llama_context_default_params();
    options.n_ctx = 256;
    options.n_threads = options.n_threads_batch = threads;
    if (!(model = llama_model_load_from_file(path, model_options)) || !(context = llama_init_from_model(model, options))) abort();
    return llama_vocab_n_tokens(llama_model_get_vocab(model));
}

// Forgets all but `kept` tokens, reads `count` consecutive ones from `first`, and gives the logits of the next.
extern "C" float* read_tokens(int kept, int first, int count) {
    std::vector<llama_token> tokens(count);
    std::iota(tokens.begin(), tokens.end(), first);
    llama_memory_seq_rm(llama_get_memory(context), 0, kept, -1);
    if (llama_decode(context, llama_batch_get_one(tokens.data(), count))) abort();
    return llama_get_logits_ith(context, -1);
}
